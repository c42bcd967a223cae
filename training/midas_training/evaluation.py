"""A served model's predictions beside the true labels, a row for each labelled segment."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from midas import Turn
from midas_server.model.context import BOT, Said
from midas_server.model.model import Job, Model
from midas_training import measures
from midas_training.examples import Example

ERROR_COLUMNS = ("before", "segment", "true", "predicted", "score")
_BATCH = 256


class Row(NamedTuple):
    before: str
    """What was said before the segment, for a reader of the errors."""
    text: str
    true: tuple[str, ...]
    predicted: tuple[str, ...]
    scores: dict[str, float]
    """Empty if the turn held no words."""

    @property
    def f1(self) -> float:
        return measures.row_f1(self.true, self.predicted)

    @property
    def top(self) -> str:
        """The predicted label that scores highest."""
        return max(self.predicted, key=self.scores.__getitem__, default="")


def job(
    model: Model, example: Example, *, given: bool = False, over_bot: bool = False, history: Sequence[Said] = ()
) -> Job:
    """The example as a session would ask for it: with its segments given, or as one text for the segmenter."""
    context = model.context([*history, Said(BOT, example.prompt)])
    text = " ".join(example.segments)
    return Job(((text, 1.0),), context, example.segments if given else None, over_bot=over_bot, all_scores=True)


def tag(model: Model, jobs: Sequence[Job]) -> list[Turn]:
    return [turn for at in range(0, len(jobs), _BATCH) for turn in model.tag(jobs[at : at + _BATCH])]


def turn_rows(before: str, segments: Sequence[str], labels: Iterable[Sequence[str]], turn: Turn) -> Iterator[Row]:
    """Each labelled segment gets the acts of the turn's segment that shares the most characters with it."""
    starts = accumulate((len(segment) + 1 for segment in segments), initial=0)
    for start, text, true in zip(starts, segments, labels, strict=False):
        if true:
            end = start + len(text)
            found = max(turn.segments, key=lambda each: min(end, each.end) - max(start, each.start), default=None)
            acts, scores = (tuple(each.act for each in found.acts), found.scores) if found else ((), None)
            yield Row(before, text, tuple(true), acts, scores or {})
        before = text


def example_rows(
    model: Model, examples: Sequence[Example], *, given: bool = True, history: Sequence[Said] = ()
) -> list[Row]:
    turns = tag(model, [job(model, example, given=given, history=history) for example in examples])
    pairs = zip(examples, turns, strict=True)
    return [row for each, turn in pairs for row in turn_rows(each.prompt, each.segments, each.labels, turn)]


def f1(rows: Sequence[Row]) -> measures.Figures:
    return measures.with_interval("f1", [row.f1 for row in rows])


def by_label(rows: Sequence[Row]) -> dict[str, measures.Figures]:
    return measures.by_label([row.true for row in rows], [row.predicted for row in rows])


def reliability(rows: Sequence[Row]) -> dict[str, list[measures.Bin]]:
    """Of each row's top score, and of every label's score. A score is right if its label is among the true ones."""
    rows = [row for row in rows if row.scores]
    top = [row.scores[row.top] for row in rows], [row.top in row.true for row in rows]
    every = np.array([(score, label in row.true) for row in rows for label, score in row.scores.items()])
    return {"top_score": measures.reliability(*top), "all_scores": measures.reliability(*every.T)}


def calibration_errors(rows: Sequence[Row]) -> measures.Figures:
    return {name: measures.calibration_error(bins) for name, bins in reliability(rows).items()}


def errors(rows: Sequence[Row]) -> list[dict[str, str | float]]:
    """The rows that are not wholly right: the most wrong first and, among those, the most confident."""
    wrong = sorted(
        ((row.f1, -row.scores.get(row.top, 0.0), row) for row in rows if row.f1 < 1), key=lambda each: each[:2]
    )
    cells = (
        (row.before, row.text, ";".join(row.true), ";".join(row.predicted), round(-score, 2)) for _, score, row in wrong
    )
    return [dict(zip(ERROR_COLUMNS, each, strict=True)) for each in cells]
