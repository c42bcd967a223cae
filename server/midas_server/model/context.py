"""What the classifier is shown of a conversation. Training and serving both build it here."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from midas_server.model.manifest import PromptContext
from midas_server.model.words import normalise, sentences

BOT, USER = "bot", "user"

T = TypeVar("T")


class Said(NamedTuple):
    """A bot utterance as it was heard, or a segment of someone's turn."""

    speaker: str
    text: str


def prompt(history: Sequence[Said], spec: PromptContext) -> str:
    """What the user is replying to: the bot's last sentence or, if it asked something just before, from there on.

    Only the bot's latest run of utterances counts. The result is in the bot's own spelling.
    """
    recent: list[str] = []
    for speaker, text in reversed(history):
        if speaker == BOT:
            recent[:0] = [each for each in sentences(text)[-2 * spec.sentences :] if normalise(each)]
        if len(recent) >= spec.sentences or (recent and speaker != BOT):
            break
    if not recent:
        return ""
    recent = recent[-spec.sentences :]
    asked = max((index for index, each in enumerate(recent) if "?" in each[-3:]), default=len(recent) - 1)
    question, remarks = recent[asked].split(), " ".join(recent[asked + 1 :]).split()
    remarks = remarks[: max(spec.words // 3, spec.words - len(question))]
    return " ".join(question[len(remarks) - spec.words :] + remarks)


def act_windows(segments: Sequence[T], room: int) -> list[Sequence[T]]:
    """A turn in windows of `room` segments. Each later window repeats one segment, as context for its next."""
    return [segments[start : start + room] for start in range(0, max(1, len(segments) - 1), room - 1)]


def signal_window(segments: Sequence[T], room: int) -> Sequence[T]:
    """The segments that a turn's signals are read from: all, or its start and its end."""
    return segments if len(segments) <= room else [*segments[: room // 2], *segments[room // 2 - room :]]
