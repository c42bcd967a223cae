"""Writes sessions behind their replies: each at most once in a short while, all in one round trip."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from midas import MidasError, UnavailableError
from midas.v1 import dialog_acts_pb2 as pb
from midas_server import metrics
from midas_server.history import History
from midas_server.live import LiveSession
from midas_server.records import DamagedError, Record
from midas_server.stores import STAMP_BYTES, Store, Write

#: Seconds between rounds: usually, and while the store is away or most sessions have changed again by the next round.
_DELAY, _LONG_DELAY = 0.05, 0.25
_FEWEST_BUSY = 4
#: Sessions encoded before others get the event loop.
_SLICE = 64


class _Attempt(NamedTuple):
    session: LiveSession
    history: History
    flushes: int
    write: Write
    landed: "asyncio.Future[bool]"


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.waiting: dict[LiveSession, None] = {}
        self._due, self._delay = asyncio.Event(), _DELAY
        self._timer: asyncio.TimerHandle | None = None
        self._urgent: dict[LiveSession, None] = {}
        self._flushing: asyncio.Task[None] | None = None
        self._task = asyncio.create_task(self._run())

    def store_soon(self, session: LiveSession, now: bool = False) -> None:
        if now:
            self._urgent[session] = None
            self._flushing = self._flushing or asyncio.create_task(self._flush())
            return
        self.waiting[session] = None
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._delay, self._due.set)

    async def store(self, sessions: Iterable[LiveSession]) -> bool:
        """Write these now. Those that the store can't take wait for the next round, and the result is then False."""
        return await asyncio.shield(self._store_all(sessions))  # a caller that gives up must not strand them

    async def close(self) -> None:
        self._task.cancel()
        if self._timer:
            self._timer.cancel()
        if self._flushing:
            await self._flushing

    async def _run(self) -> None:
        last: set[str] = set()
        while await self._due.wait():
            self._due.clear()
            self._timer, keys = None, {each.key for each in self.waiting}
            self._delay = _LONG_DELAY if len(keys & last) >= max(_FEWEST_BUSY, len(keys) / 2) else _DELAY
            last = keys
            if not await self._store_all(list(self.waiting)):
                await asyncio.sleep(_LONG_DELAY)

    async def _flush(self) -> None:
        """Apart from the rounds, so that one session's flush does not hurry the others' writes."""
        while sessions := list(self._urgent):
            self._urgent.clear()
            await self._store_all(sessions)
        self._flushing = None

    async def _store_all(self, sessions: Iterable[LiveSession]) -> bool:
        attempts: list[_Attempt] = []
        for session in sessions:
            self.waiting.pop(session, None)
            if session.owner:
                attempts.append(self._start(session))
                if not len(attempts) % _SLICE:
                    await asyncio.sleep(0)
        doubtful = []
        for attempt in attempts:
            try:
                landed = await attempt.landed
            except MidasError as error:
                self._failed(attempt.session, error)
                continue
            if landed:
                _confirm(attempt)
            else:
                doubtful.append(attempt)
        await asyncio.gather(*map(self._repair, doubtful))
        return all(each.session.written >= each.write.number or not each.session.owner for each in attempts)

    def _start(self, session: LiveSession) -> _Attempt:
        record = session.record
        session.writes += 1
        write = Write(session.key, session.owner, session.writes, record.encode())
        return _Attempt(session, record.history, session.flushes, write, self._store.write(write))

    async def _repair(self, attempt: _Attempt) -> None:
        """A write found another owner: either a newer client, or a store that has lost this stream's claim."""
        session = attempt.session
        try:
            value = await self._store.read(session.key) or b""
            held = _readable(value)
            if held and held.claim != session.claim and not session.claim.outranks(held.claim):
                session.lose(held.claim.lost())
            elif await self._store.write(attempt.write._replace(replaces=value[:STAMP_BYTES])):
                metrics.REPAIRS.inc()
                _confirm(attempt)
            else:
                self.store_soon(session)
        except MidasError as error:
            self._failed(session, error)

    def _failed(self, session: LiveSession, error: MidasError) -> None:
        if isinstance(error, UnavailableError):
            self.store_soon(session)
        else:
            session.lose(error)


def _readable(value: bytes) -> Record | None:
    try:
        return Record.decode(value[STAMP_BYTES:])
    except DamagedError:
        return None


def _confirm(attempt: _Attempt) -> None:
    session, history = attempt.session, attempt.history
    known = session.stored.seq if session.stored else -1
    flushed = attempt.flushes > session.flushed
    if attempt.write.number > session.written:
        session.stored, session.written = history, attempt.write.number
    if flushed or history.seq > known:
        session.flushed = max(session.flushed, attempt.flushes)
        session.confirm(pb.Stored(seq=history.seq, checkpoint=attempt.write.session, flushed=flushed))
