"""Sessions in this process."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable

from midas import OverloadedError
from midas_server.limits import Limits
from midas_server.stores import OWNER_BYTES, STAMP_BYTES, Write


class MemoryStore:
    def __init__(self, ttl: float, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self._ttl, self._limits, self._clock = ttl, limits, clock
        # Each in order of expiry. Tombstones are apart, so that deleting a session makes room for another.
        self._sessions: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        self._tombstones: OrderedDict[str, tuple[float, bytes]] = OrderedDict()

    def read(self, key: str) -> "asyncio.Future[bytes | None]":
        done: asyncio.Future[bytes | None] = asyncio.Future()
        done.set_result(self._value(key))
        return done

    def write(self, write: Write) -> "asyncio.Future[bool]":
        done: asyncio.Future[bool] = asyncio.Future()
        try:
            done.set_result(self._write(write))
        except OverloadedError as error:
            done.set_exception(error)
        return done

    async def close(self) -> None:
        self._sessions.clear()

    def expire(self) -> None:
        now = self._clock()
        for values in (self._sessions, self._tombstones):
            while values and next(iter(values.values()))[0] <= now:
                values.popitem(last=False)

    def _value(self, key: str) -> bytes | None:
        self.expire()
        found = self._sessions.get(key) or self._tombstones.get(key)
        return found[1] if found else None

    def _write(self, write: Write) -> bool:
        held, value = (self._value(write.key) or b"")[:STAMP_BYTES], write.value()
        if held[:OWNER_BYTES] == value[:OWNER_BYTES]:
            if held > value[:STAMP_BYTES]:
                return True
        elif held != write.replaces:
            return False
        if not (write.tombstone or write.key in self._sessions):
            self._limits.check_room("sessions", len(self._sessions))
        self._sessions.pop(write.key, None)
        self._tombstones.pop(write.key, None)
        (self._tombstones if write.tombstone else self._sessions)[write.key] = self._clock() + self._ttl, value
        if len(self._tombstones) > self._limits.sessions:
            self._tombstones.popitem(last=False)
        return True
