"""One process of the load: plays its share of the calls, and reports tallies as it goes."""

import asyncio
import gc
import random
import signal
import sys
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from itertools import chain, cycle
from multiprocessing.connection import Connection
from time import perf_counter, process_time
from typing import Any

from midas import MidasError, Turn
from midas.conversation import Utterance
from midas_client.aio import AsyncClient
from midas_client.load import speech
from midas_client.load.plan import Load
from midas_client.load.speech import Exchange
from midas_client.load.tally import Tally

#: Timers fire up to a millisecond late, so they are set this much early, and an early event is timed from its sending.
_EARLY = 0.0015
_REPORT_SECONDS = 0.5
_OPENING_AT_ONCE = 50
_REFUSED_PAUSE = 0.1


def generate(load: Load, parent: Connection) -> None:
    """Takes its scripts, sends True once its calls are open, waits for a reply, sends tallies, and then None."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its processes
    if sys.platform == "win32":
        run = asyncio.run
    else:
        from uvloop import run
    with suppress(ConnectionError, EOFError):
        run(_Generator(load, parent.recv(), parent).run())


class _Generator:
    def __init__(self, load: Load, scripts: list[list[Exchange]], parent: Connection) -> None:
        self.load = load
        self.tally = Tally()
        self._chance = random.Random(load.seed)
        self.client = AsyncClient(
            load.target, api_key=load.api_key, tls=load.tls, timeout=load.timeout, connections=load.connections
        )
        self.start = self.measured_from = self.stop = 0.0
        self._scripts = cycle(scripts)
        self._parent = parent
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        async with self.client:
            calls = [_Call(self) for _ in range(self.load.calls)]
            await self._open(calls)
            gc.collect()
            gc.freeze()  # a full collection in mid-run would show up as the server's latency
            self._parent.send(True)
            await asyncio.to_thread(self._parent.recv)
            self.start = perf_counter()
            self.measured_from = self.start + self.load.warmup
            self.stop = self.measured_from + self.load.duration
            async with asyncio.TaskGroup() as group:
                reporting = group.create_task(self._keep_reporting())
                self._spawn(self._watch_cpu())
                calls = await asyncio.gather(*[self._play(*each) for each in enumerate(calls)])
                await asyncio.gather(*self._tasks)
                for call in calls:
                    call.stop_waiting()
                await asyncio.gather(*[call.close() for call in calls])
                reporting.cancel()
        self._report()
        self._parent.send(None)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _open(self, calls: list["_Call"]) -> None:
        """If a whole group can't open, the rest are left to try at their first turn, not to time out one by one."""
        for first in range(0, len(calls), _OPENING_AT_ONCE):
            if not any(await asyncio.gather(*[call.open() for call in calls[first : first + _OPENING_AT_ONCE]])):
                return

    async def _play(self, line: int, call: "_Call") -> "_Call":
        """One line carries call after call. Returns its last, still open so that closing disturbs no measurement."""
        load, due = self.load, None
        for prompts, turn in chain.from_iterable(self._scripts):
            if call.over:
                self._spawn(call.close())
                call = _Call(self)
            call.hear(prompts)
            if load.flat_out:
                await call.end(turn, perf_counter())
                if perf_counter() >= self.stop:
                    break
                continue
            due = self._first_end(line) if due is None else due + speech.turn_length(turn.text, load, self._chance)
            for ahead, heard in speech.interims(turn.text, load, self._chance):
                if self.start <= due - ahead < self.stop:
                    call.interim(turn, heard, await self._until(due - ahead))
            if due >= self.stop:
                break
            self._spawn(call.end(turn, await self._until(due)))  # not awaited: the schedule never waits for the server
            await asyncio.sleep(0)  # lets it send before the next prompt
        return call

    def _first_end(self, line: int) -> float:
        """The calls are already under way, at random points, so the load is steady from the start."""
        period = self.load.turn_every / self.load.speed
        if line == 0:  # even the shortest run measures a turn
            return self.measured_from + min(period, self.load.duration) / 2
        return self.start + self._chance.uniform(0, period)

    async def _until(self, due: float) -> float:
        """Waits, and gives the moment that the event is timed from."""
        await asyncio.sleep(max(0, due - _EARLY - perf_counter()))
        now = perf_counter()
        if due >= self.measured_from:
            self.tally.lag.add(max(0, now - due))
        return min(now, due)

    async def _watch_cpu(self) -> None:
        await asyncio.sleep(self.load.warmup)
        began, used = perf_counter(), process_time()
        await asyncio.sleep(self.load.duration)
        self.tally.cpu = (process_time() - used) / (perf_counter() - began)

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            self._report()

    def _report(self) -> None:
        tally, self.tally = self.tally, Tally()
        self._parent.send(tally)


class _Call:
    """One session, and the checks on its results."""

    def __init__(self, generator: _Generator) -> None:
        self._generator = generator
        self._session = generator.client.session(on_provisional=self._on_provisional, model=generator.load.model)
        self._waiting: deque[tuple[int, float]] = deque()
        self._turns = 0
        self._failed = False

    @property
    def over(self) -> bool:
        return self._failed or self._turns >= self._generator.load.call_turns

    async def open(self) -> bool:
        try:
            await self._session
        except MidasError as error:
            self._fail(error)
        return not self._failed

    def hear(self, prompts: tuple[str, ...]) -> None:
        try:
            for prompt in prompts:
                self._session.bot(prompt)
        except MidasError as error:
            self._fail(error)

    def interim(self, turn: Utterance, heard: str, due: float) -> None:
        try:
            self._session.interim(heard, turn.over_bot or None, speaker=turn.speaker)
        except MidasError as error:
            self._fail(error)
        else:
            if due >= self._generator.measured_from:
                self._waiting.append((self._session.last_event, due))

    async def end(self, turn: Utterance, due: float) -> None:
        generator, session = self._generator, self._session
        self._turns = number = self._turns + 1
        try:
            session.commit(turn.text, over_bot=turn.over_bot or None, speaker=turn.speaker)
            result = await session.end_turn()
        except MidasError as error:
            self._fail(error)
            generator.tally.counts["missing"] += 1
            if isinstance(error, TimeoutError):
                generator.tally.finals.add(perf_counter() - due)
            elif generator.load.flat_out:
                await asyncio.sleep(_REFUSED_PAUSE)
            return
        now, tally = perf_counter(), generator.tally
        if result.number != number or result.duplicate or result.text.strip() != turn.text.strip():
            tally.counts["wrong"] += 1
        if due >= generator.measured_from:
            tally.finals.add(now - due)
            tally.counts["turns"] += 1
        tally.counts["in_window"] += generator.measured_from <= now < generator.stop
        self._answered(result.event, now)

    def stop_waiting(self) -> None:
        """Interims still unanswered when the run ends count for as long as they have waited."""
        self._answered(self._session.last_event + 1, perf_counter())

    async def close(self) -> None:
        try:
            await self._session.close()
        except MidasError as error:
            self._fail(error)
        counts = self._session.counts
        self._generator.tally.counts.update(doubled=counts.stray_finals, reconnects=counts.reconnects)

    def _on_provisional(self, result: Turn) -> None:
        self._answered(result.event, perf_counter())

    def _answered(self, event: int, now: float) -> None:
        """An interim that the server skipped has waited until the first result that covers its words."""
        tally = self._generator.tally
        while self._waiting and self._waiting[0][0] <= event:
            seq, due = self._waiting.popleft()
            tally.interims.add(now - due)
            tally.counts["skipped_interims"] += seq != event

    def _fail(self, error: MidasError) -> None:
        if not self._failed:
            self._generator.tally.errors[f"{type(error).__name__}: {error}"] += 1
        self._failed = True
