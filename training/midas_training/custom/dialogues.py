"""Conversations as flat lists of utterances, and what a manifest says about them."""

import random
from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

from midas import InvalidInputError
from midas_server.model.context import punctuated
from midas_server.model.manifest import Manifest, WindowContext
from midas_server.model.words import normalise
from midas_training.labelled import Conversation

#: The most labels. More are nearly always a column of something else, and the CRF's cost is their square.
LABELS = 256
_NAMED_SPEAKERS = 16
_LEAST_LABELLED = 10


class Row(NamedTuple):
    speaker: str
    text: str
    label: str | None = None


Dialogue = list[Row]


def flattened(conversations: Sequence[Conversation]) -> list[Dialogue]:
    """A row for each segment. Silent turns are left out, as they are in serving."""
    dialogues = (
        [
            Row(turn.speaker, text, labels[0] if labels else None)
            for turn in conversation
            if any(map(str.strip, turn.segments))
            for text, labels in zip(turn.segments, turn.labels, strict=True)
        ]
        for conversation in conversations
    )
    return [each for each in dialogues if each]


def label_counts(dialogues: Sequence[Dialogue]) -> Counter[str]:
    return Counter(row.label for each in dialogues for row in each if row.label is not None)


def described(dialogues: Sequence[Dialogue], start: Manifest, name: str, punctuation: bool = True) -> Manifest:
    """The manifest of a model for these dialogues. It reads punctuation only if they have enough to learn from."""
    counts, rows = label_counts(dialogues), [row for each in dialogues for row in each]
    if not 2 <= len(counts) <= LABELS:
        raise InvalidInputError(f"a tag set needs from 2 to {LABELS} different labels, and this has {len(counts)}")
    # A name is worth learning only if it comes back. The others are told apart by how the floor moves.
    seen = Counter(speaker for each in dialogues for speaker in dict.fromkeys(row.speaker for row in each))
    least = max(min(2, len(dialogues)), len(dialogues) / 5)
    named = sorted(speaker for speaker, count in seen.most_common(_NAMED_SPEAKERS) if count >= least)
    tagged = {row.speaker for row in rows if row.label is not None}
    sample = [row.text for row in rows[:: 1 + len(rows) // 2000]]
    marked = sum(punctuated(text).replace(" -", "") != normalise(text) for text in sample)
    context = WindowContext(
        punctuation=punctuation and marked > len(sample) / 20, untagged=[each for each in named if each not in tagged]
    )
    sources = [*start.sources, f"{counts.total()} labelled utterances of its owner"]
    fields = {"name": name, "labels": sorted(counts), "speakers": named, "context": context, "sources": sources}
    return start.model_copy(update=fields | {"scores": {}, "encoder_digest": None})


def split(dialogues: Sequence[Dialogue]) -> tuple[list[Dialogue], list[Dialogue], list[Dialogue]]:
    """Eight tenths to train on, one to stop by and one to report on.

    The parts are whole conversations if five or more have labels, and otherwise stretches of them.
    """
    places = [[(number, at) for at, row in enumerate(each) if row.label] for number, each in enumerate(dialogues)]
    units = [each for each in places if each]
    if (total := sum(map(len, units))) < _LEAST_LABELLED:
        raise InvalidInputError(f"training needs at least {_LEAST_LABELLED} labelled utterances, and this has {total}")
    if len(units) < 5:
        size = total // 10
        units = [each[at : at + size] for each in units for at in range(0, len(each), size)]
    random.Random(0).shuffle(units)
    tenth = max(1, round(len(units) / 10))
    train, stop, report = (
        _labelled_at(dialogues, {place for unit in part for place in unit})
        for part in (units[2 * tenth :], units[:tenth], units[tenth : 2 * tenth])
    )
    return train, stop, report


def _labelled_at(dialogues: Sequence[Dialogue], places: Container[tuple[int, int]]) -> list[Dialogue]:
    hidden = (
        [row if (number, at) in places else Row(row.speaker, row.text) for at, row in enumerate(each)]
        for number, each in enumerate(dialogues)
    )
    return [each for each in hidden if any(row.label for row in each)]
