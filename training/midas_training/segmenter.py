"""Trains the segmenter: a teacher learns the corpora's boundaries, and a small encoder learns from both."""

import random
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from midas_server.model.network import Encoder
from midas_server.model.segmenter import MARGIN, STRIDE
from midas_server.model.vocabulary import Floats, Ids, Vocabulary
from midas_server.model.words import normalise
from midas_training import trainer
from midas_training.examples import Example
from midas_training.sources import Sources
from midas_training.teacher import Marked, Reader, Teacher
from midas_training.trainer import moved

WINDOW = STRIDE + 2 * MARGIN
# Bare recogniser output, and single commands that may hold unmarked sentences.
_UNPUNCTUATED = ("dstc10_spoken", "clinc150")


class Window(NamedTuple):
    words: list[str]
    ends: list[float]
    """For each word but the last: 1 if a segment ends there, 0 if not, NaN if the text's punctuation can't tell."""


class Boundaries(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(encoder.tokens.embedding_dim, 1)

    def forward(self, marked: Marked, rows: Ids) -> Tensor:
        logits: Tensor = self.head(marked.read(self.encoder.states(moved(marked.tokens.padded(rows), self)), rows))
        return logits


def windows(sources: Sources, scale: float, rng: random.Random) -> list[Window]:
    """Real turns, runs of consecutive turns said as one, and callers' turns whole and recombined."""
    dialogue = sources.dialogue
    callers = [row for row in sources.labelled if row.labels and all(row.labels) and not row.source.startswith("chat_")]
    callers = [row for row in callers if row.source.startswith("socialbot_") or row.signals.get("finished") is not None]
    callers += [row for row in sources.labelled if row.source in ("human", "socialbot", "chatbots", "circa")]
    meetings = [row for row in dialogue if row.source == "mrda"]

    def some(rows: Sequence[Example], times: float) -> list[Example]:
        return list(rows) * int(times * scale) + rng.sample(rows, int(len(rows) * (times * scale % 1)))

    turns = [[row] for row in some(dialogue, 1) + some(meetings, 1) + some(callers, 2)]
    starts = rng.sample(range(len(dialogue)), int(len(dialogue) * min(scale, 1) * 0.45))
    turns += [dialogue[start : start + rng.randint(2, 4)] for start in starts]
    turns += [[row, rng.choice(callers)] for row in some(callers, 1.5)]
    return [window for rows in turns for window in _windows(rows, rng) if window.ends]


def _windows(rows: Sequence[Example], rng: random.Random) -> list[Window]:
    words: list[str] = []
    ends: list[float] = []
    for row in rows:
        # A writer who leaves out the last full stop leaves out others too.
        sure = (row.signals or row.labels) and row.source not in _UNPUNCTUATED
        for segment in row.segments:
            words += (split := segment.split())
            ends += [0.0 if sure else np.nan] * (len(split) - 1) + [1.0]
    if rng.random() < 0.08:  # an interim
        words = words[: rng.randint(1, len(words))]
    return [
        Window(words[at : at + WINDOW], ends[at : min(at + WINDOW, len(words)) - 1])
        for at in range(0, len(words), WINDOW)
    ]


def known(found: Sequence[Window]) -> Floats:
    return np.fromiter(chain.from_iterable(window.ends for window in found), np.float32)


def marked(found: Sequence[Window], word: Callable[[str], list[int]], start: list[int], end: list[int]) -> Marked:
    """Each window's tokens, read at the last piece of each word but the last."""
    tokens, marks = [], []
    for window in found:
        pieces = list(map(word, window.words))
        tokens.append([*start, *chain.from_iterable(pieces), *end])
        marks.append(list(accumulate(map(len, pieces), initial=len(start) - 1))[1:-1])
    return Marked(tokens, marks)


def soften(found: Sequence[Window], base: str, epochs: float) -> Floats:
    """A teacher's view of every place, averaged with the text's own where that is known."""
    reader, teacher, hard = Reader(base), Teacher(base, 1, prior=-2.5), known(found)
    inputs = marked(found, reader.word, [reader.start], [reader.end])
    teach(teacher, inputs, hard, epochs=epochs, size=384, rate=6e-5)
    taught = trainer.for_labelling(teacher)
    places, soft = trainer.predict(
        taught,
        lambda rows: taught(inputs, rows).sigmoid(),
        np.arange(len(found)),
        inputs.tokens.lengths,
        inputs.marks,
    )
    soft = soft[np.argsort(places), 0]
    blended: Floats = np.where(np.isnan(hard), soft, 0.7 * soft + 0.3 * hard)
    return blended


def for_student(found: Sequence[Window], vocabulary: Vocabulary) -> Marked:
    return marked(found, cache(lambda word: vocabulary.word(normalise(word))), [], [])


def teach(module: nn.Module, inputs: Marked, wanted: Floats, *, epochs: float, size: int, rate: float) -> None:
    def loss_of(rows: Ids) -> Tensor:
        target = moved(wanted[inputs.marks.places(rows)], module).float()
        logits = module(inputs, rows)[:, 0].float()
        return functional.binary_cross_entropy_with_logits(
            logits, target.nan_to_num(), ~target.isnan() * 1.0, reduction="sum"
        ) / (16 * size)

    rows = np.flatnonzero(~np.logical_and.reduceat(np.isnan(wanted), inputs.marks.starts))
    plan = trainer.batches(rows, inputs.tokens.lengths, size, epochs, seed=0, mixing=3)
    trainer.optimise(module, loss_of, plan, rate, f"segmenter {type(module).__name__.lower()}")
