"""What a generator counts. Tallies add up across processes, and stay small however long the run."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

_STEP = math.log(1.01)
_SHORTEST = 1e-6


@dataclass(slots=True)
class Histogram:
    """Times in buckets 1% wide. A quantile is never understated."""

    buckets: Counter[int] = field(default_factory=Counter)
    worst: float = 0

    def add(self, seconds: float) -> None:
        self.buckets[math.ceil(math.log(max(seconds, _SHORTEST)) / _STEP)] += 1
        self.worst = max(self.worst, seconds)

    def merge(self, other: "Histogram") -> None:
        self.buckets.update(other.buckets)
        self.worst = max(self.worst, other.worst)

    def quantile(self, share: float) -> float | None:
        buckets = sorted(self.buckets)
        rank = share * self.buckets.total()
        for bucket, so_far in zip(buckets, accumulate(self.buckets[each] for each in buckets), strict=True):
            if so_far >= rank:
                return min(self.worst, math.exp(bucket * _STEP))
        return None


@dataclass(slots=True)
class Tally:
    finals: Histogram = field(default_factory=Histogram)
    interims: Histogram = field(default_factory=Histogram)
    lag: Histogram = field(default_factory=Histogram)
    """How late the generator sent its events."""
    counts: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    """By message."""
    cpu: float = 0
    """The share of one core that the busiest process used."""

    def merge(self, other: "Tally") -> None:
        self.finals.merge(other.finals)
        self.interims.merge(other.interims)
        self.lag.merge(other.lag)
        self.counts.update(other.counts)
        self.errors.update(other.errors)
        self.cpu = max(self.cpu, other.cpu)
