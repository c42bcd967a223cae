"""The process's one cache of model work."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item", bound=Hashable)
Value = TypeVar("Value")


class Cache:
    """Holds the most recently used results, under 64-bit hashes, so that it keeps nobody's words."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[int, Any] = OrderedDict()

    def get(
        self, wanted: Sequence[tuple[Hashable, Item]], compute: Callable[[list[Item]], Sequence[Value]]
    ) -> list[Value]:
        """A value for each `(scope, item)`. What is missing is computed in one call, each once."""
        values = self._values
        keys = list(map(hash, wanted))
        missing = {key: item for key, (_, item) in zip(keys, wanted, strict=True) if key not in values}
        if missing:
            values.update(zip(missing, compute(list(missing.values())), strict=True))
        for key in keys:
            values.move_to_end(key)
        found = [values[key] for key in keys]
        while len(values) > self._size:
            values.popitem(last=False)
        return found
