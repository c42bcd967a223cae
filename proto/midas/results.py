"""What tagging returns: plain objects, the same from the SDK and in process."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from midas.errors import InvalidInputError
from midas.scheme import Category, priority


class Answer(StrEnum):
    """How a turn answers the bot's yes/no question."""

    YES = auto()
    NO = auto()
    UNSURE = auto()
    QUALIFIED = auto()
    """Agreement with a change or a condition: don't commit yet."""
    NONE = auto()


@dataclass(slots=True)
class ScoredAct:
    act: str
    """An `Act`, or a label of a custom model."""
    score: float


@dataclass(slots=True)
class Segment:
    """A piece of a turn: `turn.text[start:end]`, with one or two acts in priority order."""

    text: str
    start: int
    end: int
    acts: list[ScoredAct]
    scores: dict[str, float] | None = None
    """Every label's score, when `all_scores` was asked for."""

    def category_score(self, category: Category | str) -> float:
        if self.scores is None:
            raise InvalidInputError("a category's score needs every act's score: ask with all_scores=True")
        return Category(category).score(self.scores)


@dataclass(slots=True)
class Primary:
    """A turn's most urgent act, and where it is."""

    act: str
    score: float
    segment: Segment


@dataclass(slots=True)
class Signals:
    """Decisions about a whole turn. The numbers are probabilities."""

    answer: Answer
    answer_scores: dict[str, float]
    interrupts: float
    """That these words, if said over the bot, want the floor."""
    finished: float
    """That the user has finished, from the words so far."""
    ending: float
    """That the user wants to end the conversation."""


@dataclass(slots=True)
class Turn:
    """A tagged turn. Silence has no segments, acts or signals."""

    text: str = ""
    segments: list[Segment] = field(default_factory=list)
    signals: Signals | None = None
    over_bot: bool = False
    number: int = 0
    """Counts a session's turns from 1; 0 outside a session."""
    final: bool = True
    """False on a provisional result, which later words may change."""
    duplicate: bool = False
    """The turn had already ended, and this is its result again."""
    event: int = 0
    """The number of the event that this result answers."""

    @property
    def acts(self) -> list[str]:
        """The segments' acts, each once, in priority order."""
        return list(dict.fromkeys(found.act for found in self._ranked()))

    @property
    def primary(self) -> Primary | None:
        """The first of `acts`, with its best score and that segment."""
        return next(iter(self._ranked()), None)

    def _ranked(self) -> list[Primary]:
        found = (Primary(scored.act, scored.score, segment) for segment in self.segments for scored in segment.acts)
        return sorted(found, key=lambda each: priority(each.act, each.score))

    def to_json(self) -> dict[str, Any]:
        """The keys that `midas tag` adds to a turn, with scores to four places."""
        tagged: dict[str, Any] = {
            "segments": list(map(_segment_json, self.segments)),
            "acts": list(map(str, self.acts)),
        }
        if signals := self.signals:
            tagged["signals"] = {
                "answer": str(signals.answer),
                "answer_scores": _rounded(signals.answer_scores),
                **_rounded({"interrupts": signals.interrupts, "finished": signals.finished, "ending": signals.ending}),
            }
        return tagged


def _segment_json(segment: Segment) -> dict[str, Any]:
    acts = [{"act": str(scored.act), "score": round(scored.score, 4)} for scored in segment.acts]
    scores = {} if segment.scores is None else {"scores": _rounded(segment.scores)}
    return {"text": segment.text, "start": segment.start, "end": segment.end, "acts": acts, **scores}


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {str(name): round(score, 4) for name, score in scores.items()}


@dataclass(slots=True)
class Utterance:
    """What one speaker said, in a stored session."""

    speaker: str
    text: str
    result: Turn | None = None
    """None for a speaker that the model does not tag."""


@dataclass(slots=True)
class SessionInfo:
    """A stored session."""

    id: str
    turn: int
    """The number of the open turn."""
    history: list[Utterance]
    """The context that is kept, oldest first."""


@dataclass(slots=True)
class ModelInfo:
    name: str
    labels: list[str]
    speakers: list[str]
    """The speakers that it tags."""
    signals: bool
    any_speaker: bool = False
    """Whether it also tags speakers whom it has no name for, as a model with its own tag set does."""
    aliases: list[str] = field(default_factory=list)
    """Other names that it takes for its `speakers`."""
    context_speakers: list[str] = field(default_factory=list)
    """The names whose words it takes only as context, and refuses as a turn."""


@dataclass(slots=True)
class Description:
    """What a server offers."""

    version: str
    device: str
    models: list[ModelInfo]
    """The first is the default."""
    limits: dict[str, int]
    """By the names that refusals use."""

    @property
    def labels(self) -> list[str]:
        """The default model's labels."""
        return self.models[0].labels
