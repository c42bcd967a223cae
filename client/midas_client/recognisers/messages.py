"""Reads a vendor's message the same way, whether it is an SDK object, a dict or JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from midas import Hypothesis, InvalidInputError


def parsed(message: Any) -> Any:
    if not isinstance(message, str | bytes | bytearray):
        return message
    try:
        return orjson.loads(message)
    except orjson.JSONDecodeError as error:
        raise InvalidInputError(f"the recogniser's message is not JSON (at character {error.pos})") from None


def field(message: Any, *path: str) -> Any:
    """None where a step is missing. In JSON, `is_final` may also be spelled `isFinal` or `IsFinal`."""
    for name in path:
        if isinstance(message, Mapping):
            pascal = name.title().replace("_", "")
            spellings = (name, name[0] + pascal[1:], pascal)
            message = next((message[each] for each in spellings if each in message), None)
        else:
            message = getattr(message, name, None)
    return message


def hypothesis(text: Any, confidence: float | None = None) -> Hypothesis:
    """A confidence of 0 means unset, and rounding can take one past 1."""
    return Hypothesis(str.strip(text or ""), min(confidence, 1.0) if confidence else None)


def nbest(alternatives: Iterable[Any] | None, text: str = "transcript") -> list[Hypothesis]:
    return [hypothesis(field(each, text), field(each, "confidence")) for each in alternatives or ()]
