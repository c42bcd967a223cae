"""What the classifier is shown of a conversation. Training and serving both build it here."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from midas.speech import spoken
from midas_server.model.manifest import Manifest, PromptContext, WindowContext
from midas_server.model.words import normalise, sentences

BOT, USER = "bot", "user"
#: Other names that logs give the two sides.
ROLES = dict.fromkeys(("assistant", "system", "agent"), BOT) | dict.fromkeys(("human", "caller", "customer"), USER)
#: How the floor came to a speaker: they opened the talk, kept it, took it back from the last speaker, or cut in.
MOVES = OPENED, KEPT, TOOK_BACK, CUT_IN = range(4)
_MARK = re.compile(r"""([?!.,-])["'”’)\]]{0,3}(?:\s|$)""")
_WIDE_MARKS = str.maketrans({"？": "? ", "！": "! ", "。": ". ", "…": ". ", "，": ", ", "—": "- ", "–": "- "})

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


def punctuated(text: str) -> str:
    """Normalised words, with the mark that ends a word as a word of its own: "Oh, you?" gives "oh , you ?"."""
    parts = _MARK.split(text if text.isascii() else text.translate(_WIDE_MARKS))
    return " ".join(filter(None, [part if index % 2 else normalise(part) for index, part in enumerate(parts)]))


def heard(said: Said, manifest: Manifest) -> Said:
    """An utterance as a model with a window reads it."""
    text = spoken(said.text) if said.speaker == BOT else said.text
    marks = isinstance(manifest.context, WindowContext) and manifest.context.punctuation
    return Said(known_as(said.speaker, manifest.speakers), punctuated(text) if marks else normalise(text))


def known_as(speaker: str, named: Sequence[str]) -> str:
    """The model's name for a speaker, so that "bot" is its "agent". A stranger keeps their own name."""
    if (speaker := speaker.strip().lower()) in named:
        return speaker
    same_side = [name for name in named if ROLES.get(name, name) == ROLES.get(speaker, speaker)]
    return same_side[0] if len(same_side) == 1 else speaker


def is_tagged(speaker: str, manifest: Manifest) -> bool:
    """Everyone is but the bot, unless the model was trained on the bot's words or had no labels for this speaker."""
    if isinstance(manifest.context, WindowContext) and speaker in manifest.speakers:
        return speaker not in manifest.context.untagged
    return speaker != BOT


def roles(speakers: Sequence[str], named: Sequence[str]) -> list[int]:
    """Each utterance's role embedding: its move, for a stranger or for one of the named speakers."""
    firsts = {name: len(MOVES) * number for number, name in enumerate(named, 1)}
    found, last, before = [], None, None
    for speaker in speakers:
        if speaker == last:
            move = KEPT
        else:
            move = OPENED if last is None else TOOK_BACK if before in (None, speaker) else CUT_IN
            last, before = speaker, last
        found.append(firsts.get(speaker, 0) + move)
    return found


def act_windows(segments: Sequence[T], room: int) -> list[Sequence[T]]:
    """A turn in windows of `room` segments. Each later window repeats one segment, as context for its next."""
    return [segments[start : start + room] for start in range(0, max(1, len(segments) - 1), room - 1)]


def signal_window(segments: Sequence[T], room: int) -> Sequence[T]:
    """The segments that a turn's signals are read from: all, or its start and its end."""
    return segments if len(segments) <= room else [*segments[: room // 2], *segments[room // 2 - room :]]
