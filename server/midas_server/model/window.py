"""Whole conversations through the context layers, in both directions. Serving and validation both run this."""

from collections.abc import Callable, Generator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from midas_server.model.context import Said, roles
from midas_server.model.manifest import Manifest
from midas_server.model.vocabulary import Floats, Ids, padded

T = TypeVar("T")
#: Work in short steps, between which the model's thread may do something more urgent.
Steps = Generator[None, None, T]
#: `Backend.score`.
Score = Callable[[Floats, Ids, bool], Floats]


def finished(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result


class Layout(NamedTuple):
    """Conversations end to end, with a value for each utterance."""

    bounds: list[int]
    """Where each conversation starts, and the last ends."""
    texts: list[str]
    """Each distinct text once."""
    text: Ids
    forward: Ids
    backward: Ids
    """The speakers' roles, for each direction."""

    @classmethod
    def of(cls, conversations: Sequence[Sequence[Said]], named: Sequence[str]) -> "Layout":
        index: dict[str, int] = {}
        text = [index.setdefault(said.text, len(index)) for each in conversations for said in each]
        speakers = [[said.speaker for said in each] for each in conversations]
        forward = [role for each in speakers for role in roles(each, named)]
        backward = [role for each in speakers for role in reversed(roles(each[::-1], named))]
        bounds = list(accumulate(map(len, conversations), initial=0))
        return cls(bounds, list(index), *(np.array(each, np.int64) for each in (text, forward, backward)))


class Reading(NamedTuple):
    """What the context layers make of each utterance."""

    forward: Floats
    backward: Floats

    def vectors(self) -> Floats:
        return np.concatenate([self.forward, self.backward], 1)

    def live_logits(self) -> Floats:
        return self.forward[:, : self.backward.shape[1]]

    def emissions(self) -> Floats:
        """A linear head over both directions' vectors is the sum of a head over each."""
        return self.forward[:, self.backward.shape[1] :] + self.backward


def encoded(texts: Sequence[str], encode: Callable[[Sequence[str]], Sequence[Floats]], step: int) -> Steps[Floats]:
    vectors: list[Floats] = []
    for at in range(0, len(texts), step):
        vectors += encode(texts[at : at + step])
        yield
    return np.array(vectors, np.float32)


def read(
    layout: Layout, vectors: Floats, score: Score, manifest: Manifest, step: int, states: bool = False
) -> Steps[Reading]:
    """Logits, or with `states` the vectors in context. A step covers about `step` utterances.

    Windows overlap by half, so every utterance sees at least half a window of what there is on either side.
    """
    size, width = manifest.context_layers.positions, manifest.context_layers.width
    columns = slice(width) if states else slice(width, None)
    directions = []
    for backward, speakers in enumerate((layout.forward, layout.backward)):
        spans = [range(*pair)[:: -1 if backward else 1] for pair in pairwise(layout.bounds) if pair[0] < pair[1]]
        windows = [
            (span[at : at + size], size // 2 if at else 0)
            for span in spans
            for at in range(0, max(1, len(span) - size // 2), size // 2)
        ]
        windows.sort(key=lambda window: len(window[0]))
        places: list[int] = []
        parts: list[Floats] = []
        while windows:
            batch = [windows.pop() for _ in range(min(len(windows), max(1, step // len(windows[-1][0]))))]
            rows = padded([window for window, _ in batch])
            outputs = score(vectors[layout.text[rows]], speakers[rows], bool(backward))
            for output, (window, seen) in zip(outputs, batch, strict=True):
                places += window[seen:]
                parts.append(output[seen : len(window), columns].copy())
            yield
        directions.append(np.concatenate(parts)[np.argsort(places)])
    return Reading(*directions)
