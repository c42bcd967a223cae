"""Timing of single calls."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def median_seconds(call: Callable[[T], object], inputs: Iterable[T]) -> float:
    times = []
    for each in inputs:
        start = time.perf_counter()
        call(each)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
