"""The measures that results are reported in."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Figures = dict[str, float]
_BINS = 10
_RESAMPLES = 1000


class Bin(NamedTuple):
    """The scores in one tenth of the range: their mean, the share of them that were right, and their number."""

    score: float
    right: float
    size: int


def percent(part: float, whole: float = 1) -> float:
    return round(100 * float(part) / whole, 2) if whole else 0.0


def row_f1(true: Collection[str], predicted: Collection[str]) -> float:
    """The MIDAS paper's measure is the mean of this over rows."""
    return 2 * len({*true} & {*predicted}) / (len({*true}) + len({*predicted}))


def with_interval(name: str, values: Sequence[float]) -> Figures:
    """The mean, and its 95% interval from a seeded bootstrap over the values, in percent."""
    rng, array = np.random.default_rng(0), np.asarray(values, float)
    low, high = np.percentile([rng.choice(array, len(array)).mean() for _ in range(_RESAMPLES)], [2.5, 97.5])
    return {name: percent(array.mean()), "low": percent(low), "high": percent(high), "rows": len(array)}


def detection(hits: int, true: int, predicted: int) -> Figures:
    return {
        "f1": percent(2 * hits, true + predicted),
        "precision": percent(hits, predicted),
        "recall": percent(hits, true),
        "true": true,
    }


def by_label(true: Sequence[Collection[str]], predicted: Sequence[Collection[str]]) -> dict[str, Figures]:
    """Figures for each label that is true or predicted of some row, commonest first."""
    wanted, given = (Counter(label for row in rows for label in {*row}) for rows in (true, predicted))
    hits = Counter(label for one, other in zip(true, predicted, strict=True) for label in {*one} & {*other})
    labels = sorted(wanted | given, key=lambda label: (-wanted[label], label))
    return {str(label): detection(hits[label], wanted[label], given[label]) for label in labels}


def reliability(scores: ArrayLike, right: ArrayLike) -> list[Bin]:
    """Bins of equal width, without the empty ones."""
    scores, right = np.ravel(scores), np.ravel(right)
    places = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    inside = (places == place for place in np.unique(places))
    return [Bin(float(scores[each].mean()), float(right[each].mean()), int(each.sum())) for each in inside]


def calibration_error(bins: Sequence[Bin]) -> float:
    """The expected calibration error: the gap between score and share right, averaged over bins by their size."""
    return round(sum(each.size * abs(each.score - each.right) for each in bins) / sum(each.size for each in bins), 4)
