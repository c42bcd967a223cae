"""Chooses the unlabelled turns that a label would teach the model most about."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from midas import Segment, Turn
from midas_server.model.model import Model
from midas_server.model.words import normalise
from midas_training import evaluation
from midas_training.logs import Reply

#: Variety is sought among this many of the most uncertain turns for each one wanted.
_SHORTLIST = 10


class Pick(NamedTuple):
    reply: Reply
    turn: Turn
    doubt: float


def pick(model: Model, replies: Iterable[Reply], count: int) -> list[Pick]:
    """Best first. Each next turn has the most doubt, weighed by its distance from the nearest one already picked."""
    shortlist = heapq.nlargest(_SHORTLIST * count, _tagged(model, _distinct(replies)), key=lambda each: each.doubt)
    if not shortlist:
        return []
    vectors = np.array(model.encode([normalise(max(each.turn.segments, key=_entropy).text) for each in shortlist]))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    doubts, distances = np.array([each.doubt for each in shortlist]), np.ones(len(shortlist))
    chosen: list[int] = []
    for _ in range(min(count, len(shortlist))):
        worth = doubts * distances
        worth[chosen] = -np.inf
        chosen.append(int(worth.argmax()))
        distances = np.minimum(distances, 1 - vectors @ vectors[chosen[-1]])
    return [shortlist[index] for index in chosen]


def _distinct(replies: Iterable[Reply]) -> Iterator[Reply]:
    """The turns without labels, each once, and none that is labelled elsewhere in the log."""
    found: dict[tuple[str, str], Reply] = {}
    for reply in replies:
        key = normalise(reply.example.prompt), normalise(" ".join(reply.example.segments))
        if key not in found or any(reply.example.labels):
            found[key] = reply
    return (reply for (_, text), reply in found.items() if text and not any(reply.example.labels))


def _tagged(model: Model, replies: Iterator[Reply]) -> Iterator[Pick]:
    while batch := list(islice(replies, 1024)):
        jobs = [evaluation.job(model, each.example, given=len(each.example.segments) > 1) for each in batch]
        for reply, turn in zip(batch, evaluation.tag(model, jobs), strict=True):
            yield Pick(reply, turn, sum(map(_entropy, turn.segments)) / len(turn.segments))


def _entropy(segment: Segment) -> float:
    scores = np.clip(list((segment.scores or {}).values()), 1e-6, 1 - 1e-6)
    return float(-(scores * np.log(scores) + (1 - scores) * np.log1p(-scores)).sum())
