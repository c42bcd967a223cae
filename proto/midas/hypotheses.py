"""What a recogniser heard: one string, or an n-best list."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from midas.errors import InvalidInputError

#: How many alternatives of an n-best list count.
ALTERNATIVES = 3


class Hypothesis(NamedTuple):
    text: str
    confidence: float | None = None
    """From 0 to 1, or None where the recogniser gives none."""


#: A string, or an n-best list of strings, `(text, confidence)` pairs or `{"text": ..., "confidence": ...}` mappings.
Words = str | Sequence[str | tuple[str, float | None] | Mapping[str, Any]]


def hypotheses(words: Words) -> list[Hypothesis]:
    """Check `words`, and give them as an n-best list in the caller's order."""
    if isinstance(words, str | Hypothesis):
        return [_hypothesis(words)]
    if not isinstance(words, Sequence):
        raise InvalidInputError(f"words must be a string or an n-best list, not {type(words).__name__}")
    return [_hypothesis(entry) for entry in words]


def _hypothesis(entry: object) -> Hypothesis:
    match entry:
        case str(text) | (str(text), None):
            return Hypothesis(text)
        case (str(text), confidence):
            if not (isinstance(confidence, Real) and 0 <= float(confidence) <= 1):
                shown = confidence if isinstance(confidence, Real) else f"a {type(confidence).__name__}"
                raise InvalidInputError(f"confidence must be a number from 0 to 1, not {shown}")
            return Hypothesis(text, float(confidence))
        case {"text": text, **rest}:
            return _hypothesis((text, rest.get("confidence")))
    raise InvalidInputError("an n-best entry must be a string, a (text, confidence) pair or a mapping with 'text'")


def weighed(nbest: Sequence[Hypothesis]) -> list[tuple[str, float]]:
    """The alternatives that count, best first, with weights that add up to 1.

    Entries without a confidence share what the others leave of 1, each taking half as much as the one before, and
    never more than the entry above it.
    """
    if len(nbest) < 2:
        return [(entry.text, 1.0) for entry in nbest]
    if not any(entry.confidence for entry in nbest):
        nbest = [Hypothesis(entry.text) for entry in nbest]
    left = max(0.0, 1 - sum(entry.confidence or 0 for entry in nbest))
    found: list[tuple[str, float]] = []
    for text, confidence in nbest:
        if confidence is None:
            left /= 2
            confidence = min(left, found[-1][1] / 2) if found else max(left, *(each.confidence or 0 for each in nbest))
        found.append((text, confidence))
    best = sorted(found, key=lambda pair: -pair[1])[:ALTERNATIVES]
    total = sum(weight for _, weight in best)
    return [(text, weight / total) for text, weight in best]
