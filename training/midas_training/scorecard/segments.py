"""How well the segmenter finds boundaries in bare words."""

from collections.abc import Sequence
from itertools import accumulate

from midas_server.model.model import Model
from midas_server.model.words import words
from midas_training.measures import Figures, detection


def score(model: Model, turns: Sequence[Sequence[str]]) -> dict[str, Figures]:
    """`turns` are their true segments, in `bare` spelling. A turn's last boundary can't be missed, so it is apart."""
    turns = [turn for turn in turns if turn]
    found = model.segmenter.split([(model, text, words(text)) for text in map(" ".join, turns)])
    hits = true = predicted = 0
    for turn, ends in zip(turns, found, strict=True):
        wanted = set(accumulate(len(words(segment)) for segment in turn))
        hits, true, predicted = hits + len(wanted & {*ends}), true + len(wanted), predicted + len(ends)
    return {
        "inside": detection(hits - len(turns), true - len(turns), predicted - len(turns)),
        "with_last": detection(hits, true, predicted),
    }
