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

_DELAY, _RETRY_DELAY = 0.05, 0.25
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
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._task = asyncio.create_task(self._run())

    def store_soon(self, session: LiveSession, now: bool = False) -> None:
        self.waiting[session] = None
        if now:
            self._due.set()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_DELAY, self._due.set)

    async def store(self, sessions: Iterable[LiveSession]) -> bool:
        """Write these now. Those that the store can't take wait for the next round, and the result is then False."""
        attempts: list[_Attempt] = []
        for session in sessions:
            self.waiting.pop(session, None)
            if session.owner:
                attempts.append(self._start(session))
                if not len(attempts) % _SLICE:
                    await asyncio.sleep(0)
        outcomes = await asyncio.gather(*[each.landed for each in attempts], return_exceptions=True)
        doubtful = []
        for attempt, outcome in zip(attempts, outcomes, strict=True):
            if outcome == 1:
                _confirm(attempt)
            else:
                doubtful.append(self._recover(attempt, outcome))
        return all(await asyncio.gather(*doubtful))

    async def close(self) -> None:
        self._task.cancel()
        if self._timer:
            self._timer.cancel()

    async def _run(self) -> None:
        while await self._due.wait():
            self._due.clear()
            if self._timer:
                self._timer.cancel()
                self._timer = None
            if not await self.store(list(self.waiting)):
                await asyncio.sleep(_RETRY_DELAY)

    def _start(self, session: LiveSession) -> _Attempt:
        record = session.record
        session.writes += 1
        write = Write(session.key, session.owner, session.writes, record.encode())
        return _Attempt(session, record.history, session.flushes, write, self._store.write(write))

    async def _recover(self, attempt: _Attempt, outcome: object) -> bool:
        """After a write that failed, or found another owner: which is a newer client, or a store that lost ours."""
        session = attempt.session
        try:
            if isinstance(outcome, BaseException):
                raise outcome
            value = await self._store.read(session.key) or b""
            if (held := _readable(value)) and not session.claim.outranks(held.claim):
                session.lose(held.claim.lost())
            elif await self._store.write(attempt.write._replace(replaces=value[:STAMP_BYTES])):
                metrics.REPAIRS.inc()
                _confirm(attempt)
            else:
                self.store_soon(session)
        except UnavailableError:
            self.store_soon(session)
            return False
        except MidasError as error:
            session.lose(error)
        return True


def _readable(value: bytes) -> Record | None:
    try:
        return Record.decode(value[STAMP_BYTES:])
    except DamagedError:
        return None


def _confirm(attempt: _Attempt) -> None:
    session, history = attempt.session, attempt.history
    known = session.stored.seq if session.stored else -1
    flushed = attempt.flushes > session.flushed
    if history.seq >= known:
        session.stored = history
    if flushed or history.seq > known:
        session.flushed = max(session.flushed, attempt.flushes)
        session.confirm(pb.Stored(seq=history.seq, checkpoint=attempt.write.session, flushed=flushed))
