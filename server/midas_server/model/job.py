"""A turn to tag, and its alternatives on their way to scores."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from midas_server.model.context import USER, Said
from midas_server.model.vocabulary import Floats

#: The classifier's outputs for scoped texts, their roles, and windows of indexes into those.
Classify = Callable[[list[tuple[Hashable, str]], list[int], Sequence[Sequence[int]]], Floats]


class Job(NamedTuple):
    """A turn to tag. Equal jobs give equal results."""

    alternatives: tuple[tuple[str, float], ...]
    """Texts and weights, best first, as `midas.hypotheses.weighed` gives them."""
    context: tuple[Said, ...] = ()
    """From `Model.context`."""
    segments: tuple[str, ...] | None = None
    """The best text's own segments, to be taken as given. Joined by one space, they are that text."""
    speaker: str = USER
    over_bot: bool = False
    all_scores: bool = False
    scope: Hashable = ""
    """Only jobs of one scope share cached work."""


class Piece(NamedTuple):
    start: int
    end: int
    normal: str


class Alternative(NamedTuple):
    """One alternative of a job, segmented."""

    job: Job
    weight: float
    pieces: list[Piece]


class Scored(NamedTuple):
    weight: float
    pieces: list[Piece]
    scores: list[list[float]]
    signal_logits: list[float]


def given_pieces(segments: Sequence[str], normal: Callable[[str], str]) -> list[Piece]:
    """One piece for each given segment, so that results line up with them."""
    starts = accumulate((len(segment) + 1 for segment in segments), initial=0)
    return [Piece(start, start + len(each), normal(each)) for start, each in zip(starts, segments, strict=False)]


def mixed(alternatives: list[Scored]) -> list[list[float]]:
    """The best alternative's scores, each averaged with those of the segments at the same place in the others."""
    best = alternatives[0]
    if len(alternatives) == 1:
        return best.scores
    middles = [(piece.start + piece.end) / 2 / best.pieces[-1].end for piece in best.pieces]
    aligned = []
    for _, pieces, scores, _ in alternatives:
        ends = [piece.end / pieces[-1].end for piece in pieces]
        same = len(pieces) == len(best.pieces)
        aligned.append(scores if same else [scores[bisect_left(ends, middle)] for middle in middles])
    means: list[list[float]] = np.average(aligned, 0, [each.weight for each in alternatives]).tolist()
    return means
