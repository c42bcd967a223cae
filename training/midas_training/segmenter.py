"""Trains the segmenter: a teacher learns the corpora's boundaries, and a small encoder learns from both."""

import random
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from midas_server.model.network import Encoder
from midas_server.model.segmenter import MARGIN, STRIDE
from midas_server.model.vocabulary import PAD, Floats, Ids, Vocabulary
from midas_server.model.words import normalise
from midas_training import trainer
from midas_training.examples import Example
from midas_training.sources import LINES, Sources
from midas_training.teacher import Marked, Reader, Teacher
from midas_training.trainer import moved

WINDOW = STRIDE + 2 * MARGIN
# Bare recogniser output, and single commands that may hold unmarked sentences.
_UNPUNCTUATED = ("dstc10_spoken", "clinc150")
#: The share of all tokens under which one is uncommon.
_RARE = 8e-4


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
    callers = _callers(sources) + [row for row in sources.labelled if row.source in ("human", "socialbot", "circa")]
    meetings = [row for row in dialogue if row.source == "mrda"]

    def some(rows: Sequence[Example], times: float) -> list[Example]:
        return list(rows) * int(times * scale) + rng.sample(rows, int(len(rows) * (times * scale % 1)))

    turns = [[row] for row in some(dialogue, 1) + some(meetings, 1) + some(callers, 2)]
    starts = rng.sample(range(len(dialogue)), int(len(dialogue) * min(scale, 1) * 0.45))
    turns += [dialogue[start : start + rng.randint(2, 4)] for start in starts]
    turns += [[row, rng.choice(callers)] for row in some(callers, 1.5)]
    return [window for rows in turns for window in _windows(rows, rng) if window.ends]


def best_marked(sources: Sources, rng: random.Random) -> list[Window]:
    """Turns whose every boundary is marked: MRDA's, and model-written ones, which are livelier than typed chat."""
    lines = [row for row in sources.dialogue if row.source.startswith(LINES)]
    meetings = [row for row in sources.dialogue if row.source == "mrda"]
    turns = [[row] for row in meetings * 4 + lines * 3 + _callers(sources) * 2] + [[*pair] for pair in pairwise(lines)]
    return [window for rows in turns for window in _windows(rows, rng, whole=True) if window.ends]


def _callers(sources: Sources) -> list[Example]:
    """Whole turns that were written in segments."""
    return [
        row
        for row in sources.labelled
        if row.source.startswith(("socialbot_", "chatbots")) or "finished" in row.signals
    ]


def _windows(rows: Sequence[Example], rng: random.Random, *, whole: bool = False) -> list[Window]:
    words: list[str] = []
    ends: list[float] = []
    for row in rows:
        # A writer who leaves out the last full stop leaves out others too.
        sure = whole or ((row.signals or row.labels) and row.source not in _UNPUNCTUATED)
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
    """A teacher's view of every place."""
    reader, teacher = Reader(base), Teacher(base, 1, prior=-2.5)
    inputs = marked(found, reader.word, [reader.start], [reader.end])
    teach(teacher, inputs, known(found), epochs=epochs, size=384, rate=6e-5)
    taught = trainer.for_labelling(teacher)
    places, soft = trainer.predict(
        taught,
        lambda rows: taught(inputs, rows).sigmoid(),
        np.arange(len(found)),
        inputs.tokens.lengths,
        inputs.marks,
    )
    ordered: Floats = soft[np.argsort(places), 0]
    return ordered


def blended(soft: Floats, hard: Floats) -> Floats:
    """A teacher's view, averaged with the text's own where that is known."""
    return np.where(np.isnan(hard), soft, 0.7 * soft + 0.3 * hard)


@torch.no_grad()
def swap_rare_words(inputs: Marked, encoder: Encoder, seed: int) -> None:
    """Replace some uncommon tokens by a near one, so that the segmenter can't learn sentences by heart."""
    rng, tokens = np.random.default_rng(seed), inputs.tokens.values
    directions = functional.normalize(encoder.tokens.weight)
    near = torch.cat([(part @ directions.T).topk(6).indices[:, 1:] for part in directions.split(2048)]).cpu().numpy()
    rare = np.bincount(tokens)[tokens] < _RARE * len(tokens)
    places = np.flatnonzero(rare & (rng.random(len(tokens)) < 0.4))
    swapped = near[tokens[places], rng.integers(near.shape[1], size=len(places))]
    tokens[places] = np.where(swapped == PAD, tokens[places], swapped)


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
