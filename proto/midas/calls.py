"""A caller's arguments as checked messages. The SDK and the in-process tagger share these, so they behave alike."""

import uuid
from abc import ABC, abstractmethod
from typing import Generic, Literal, TypeVar

from midas import checks, wire
from midas.errors import InvalidInputError
from midas.hypotheses import Words
from midas.v1 import dialog_acts_pb2 as pb

Mode = Literal["either", "create", "resume"]
Sent = TypeVar("Sent")

_MODES = {"either": pb.OPEN_MODE_UNSPECIFIED, "create": pb.OPEN_MODE_CREATE, "resume": pb.OPEN_MODE_RESUME}


def opening(id: str | None, mode: Mode, model: str | None, all_scores: bool) -> pb.OpenSession:
    if not isinstance(mode, str) or mode not in _MODES:
        raise InvalidInputError('mode must be "either", "create" or "resume"')
    if id is None:
        if mode == "resume":
            raise InvalidInputError('mode="resume" needs the id of the session')
        id, mode = uuid.uuid4().hex, "create"  # with no history to read, it can start while Redis is away
    return pb.OpenSession(
        session_id=checks.session_id(id),
        mode=_MODES[mode],
        model=checks.name("model", model),
        all_scores=bool(all_scores),
    )


def turn_request(
    session_id: str,
    words: Words,
    bot: str | None,
    turn_id: str | None,
    over_bot: bool | None,
    sensitive: bool,
    speaker: str | None,
    model: str | None,
    all_scores: bool,
) -> pb.TagTurnRequest:
    request = pb.TagTurnRequest(
        session_id=checks.session_id(session_id),
        bot=checks.optional_text("bot", bot),
        turn_id=checks.name("turn_id", turn_id),
        over_bot=checks.flag("over_bot", over_bot),
        sensitive=bool(sensitive),
        speaker=checks.name("speaker", speaker),
        model=checks.name("model", model),
        all_scores=bool(all_scores),
    )
    wire.write_hypotheses(checks.nbest(words), request.alternatives)
    return request


class EventWriter(ABC, Generic[Sent]):
    """A session's calls that each make one event."""

    def bot(self, text: str) -> Sent:
        """The bot said this, and was heard whole. SSML tags are not words."""
        event = pb.Event()
        event.bot_said.text = checks.text("text", text)
        return self._send(event)

    def bot_speaking(self, heard_so_far: str) -> Sent:
        """The bot is speaking, and this much of its utterance has been heard."""
        event = pb.Event()
        event.bot_speaking.heard_so_far = checks.text("heard_so_far", heard_so_far)
        return self._send(event)

    def bot_stopped(self, heard: str | None = None) -> Sent:
        """The bot fell silent. `heard` corrects how much was heard."""
        return self._send(pb.Event(bot_stopped=pb.BotStopped(heard=checks.optional_text("heard", heard))))

    def interim(self, words: Words, over_bot: bool | None = None, *, speaker: str | None = None) -> Sent:
        """Replace the turn's tail."""
        event = pb.Event()
        _write_words(event.interim, words, over_bot, speaker)
        return self._send(event)

    def commit(
        self, words: Words, id: str | None = None, over_bot: bool | None = None, *, speaker: str | None = None
    ) -> Sent:
        """Add a fragment to the turn and clear the tail, or replace the fragment that has this `id`."""
        event = pb.Event()
        _write_words(event.commit, words, over_bot, speaker)
        if id is not None:
            event.commit.id = checks.text("id", id)
        return self._send(event)

    @abstractmethod
    def _send(self, event: pb.Event) -> Sent: ...


def _write_words(into: pb.Interim | pb.Commit, words: Words, over_bot: bool | None, speaker: str | None) -> None:
    into.SetInParent()
    wire.write_hypotheses(checks.nbest(words), into.alternatives)
    if over_bot is not None:
        into.over_bot = bool(checks.flag("over_bot", over_bot))
    if speaker is not None:
        into.speaker = checks.text("speaker", speaker)
