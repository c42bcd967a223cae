"""The limits, kept on the caller's side too: an event that broke one would end the session, as would its replay."""

from midas.errors import InvalidInputError, LimitError
from midas.results import Description
from midas.v1 import dialog_acts_pb2 as pb


class Admission:
    """Follows the size of the open turn. Nothing is refused until `adopt` has said what the limits are."""

    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self._speakers: list[str] = []
        self._context_speakers: list[str] = []
        self.new_turn()

    def adopt(self, description: Description, model: str) -> None:
        self.values = description.limits
        chosen = next((each for each in description.models if model in ("", each.name)), None)
        names = [*chosen.speakers, *chosen.aliases] if chosen and not chosen.any_speaker else []
        self._speakers = [each.lower() for each in names]
        self._context_speakers = chosen.context_speakers if chosen else []

    def new_turn(self) -> None:
        self._fragments: dict[str | int, int] = {}
        self._committed = self._tail = 0

    def admit(self, event: pb.Event) -> None:
        """Raises, and changes nothing, if the server would refuse the event."""
        match event.WhichOneof("kind"):
            case "interim":
                tail = self._size(event.interim)
                self._check("text_characters", self._committed + tail - 1)
                self._tail = tail
            case "commit":
                self._commit(event.commit.id, self._size(event.commit))
            case "end_turn" | "discard_turn":
                self.new_turn()
            case _:
                said = event.bot_said.text or event.bot_speaking.heard_so_far or event.bot_stopped.heard
                self._check("text_characters", len(said))

    def _commit(self, id: str, size: int) -> None:
        self._check("id_characters", len(id))
        known = id in self._fragments
        committed, tail = self._committed + size - self._fragments.get(id, 0), self._tail if known else 0
        self._check("text_characters", committed + tail - 1)
        if known or size:
            self._check("fragments", len(self._fragments) + (not known))
            self._fragments[id or len(self._fragments)] = size
        self._committed, self._tail = committed, tail

    def _size(self, words: pb.Interim | pb.Commit) -> int:
        """The longest alternative, with the space that joins it to the next fragment."""
        if words.speaker and self._speakers and words.speaker.strip().lower() not in self._speakers:
            raise InvalidInputError(f"the model does not tag this speaker, only: {', '.join(self._speakers)}")
        if (words.speaker or "user").strip().lower() in self._context_speakers:
            raise InvalidInputError("this speaker's words are context for the model, not a turn: send them with bot()")
        self._check("id_characters", len(words.speaker))
        texts = [each.text for each in words.alternatives]
        self._check("alternatives", len(texts))
        longest = max(map(len, texts), default=0)
        self._check("text_characters", longest)
        return 1 + longest if any(map(str.strip, texts)) else 0

    def _check(self, name: str, size: int) -> None:
        if size > self.values.get(name, size):
            raise LimitError(f"{size} is past the limit {name} ({self.values[name]}), so this event was not sent")
