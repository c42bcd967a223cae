"""Batches the model's work across sessions, on a thread beside the event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Hashable
from enum import IntEnum
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from midas import Turn
from midas_server.model.context import Said
from midas_server.model.model import Job, Model
from midas_server.model.window import Steps

T = TypeVar("T")

#: Characters of text in one batch: a few milliseconds' work, which is the longest that a final waits behind others.
BATCH_BUDGET = {"cpu": 2_000, "cuda": 16_000}
_AHEAD_LIMIT = 1_024


class Priority(IntEnum):
    FINAL = 0
    INTERIM = 1
    BULK = 2


class _Work(NamedTuple):
    model: Model
    job: Job
    result: "asyncio.Future[Turn]"


class _Ahead(NamedTuple):
    model: Model
    scope: Hashable
    context: tuple[Said, ...]


class _Long(NamedTuple):
    steps: Steps[Any]
    result: "asyncio.Future[Any]"


class Engine:
    """Belongs to the event loop that made it. A batch is whatever has queued since the last one: there is no timer."""

    def __init__(self, device: str = "cpu") -> None:
        self._loop = asyncio.get_running_loop()
        self._budget = BATCH_BUDGET[device]
        self._queues: list[deque[_Work]] = [deque() for _ in Priority]
        self._ahead: deque[_Ahead] = deque(maxlen=_AHEAD_LIMIT)
        self._long: deque[_Long] = deque()
        self._busy = False
        self._batches: SimpleQueue[tuple[list[_Work], list[_Ahead]] | _Long | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="midas-engine", daemon=True)
        self._thread.start()

    def submit(self, model: Model, job: Job, priority: Priority = Priority.FINAL) -> "asyncio.Future[Turn]":
        """Cancelling the future before its batch starts skips the work."""
        result: asyncio.Future[Turn] = self._loop.create_future()
        self._queues[priority].append(_Work(model, job, result))
        self._wake()
        return result

    def prepare(self, model: Model, scope: Hashable, context: tuple[Said, ...]) -> None:
        """Encode a context once no final is waiting."""
        self._ahead.append(_Ahead(model, scope, context))
        self._wake()

    def run(self, steps: Steps[T]) -> "asyncio.Future[T]":
        """Long work, a step at a time, whenever nothing else waits. Cancelling the future skips the other steps."""
        result: asyncio.Future[T] = self._loop.create_future()
        self._long.append(_Long(steps, result))
        self._wake()
        return result

    def depth(self, priority: Priority) -> int:
        return len(self._queues[priority])

    def close(self) -> None:
        """Cancel what is queued, and wait for the running batch."""
        for queue in self._queues:
            while queue:
                queue.pop().result.cancel()
        while self._long:
            self._long.pop().result.cancel()
        self._batches.put(None)
        self._thread.join()

    def _wake(self) -> None:
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        batch: list[_Work] = []
        ahead: list[_Ahead] = []
        left = self._take(Priority.FINAL, batch, self._budget)
        if not batch:
            left = self._take(Priority.INTERIM, batch, left)
            while self._ahead and left > 0:
                ahead.append(self._ahead.popleft())
                left -= sum(len(said.text) for said in ahead[-1].context[-1:])
            self._take(Priority.BULK, batch, left)
        while self._long and self._long[0].result.done():
            self._long.popleft()
        self._busy = bool(batch or ahead or self._long)
        if self._busy:
            self._batches.put((batch, ahead) if batch or ahead else self._long[0])

    def _take(self, priority: Priority, batch: list[_Work], left: int) -> int:
        queue = self._queues[priority]
        while queue and left > 0:
            work = queue.popleft()
            if not work.result.done():
                batch.append(work)
                left -= 8 + sum([len(text) for text, _ in work.job.alternatives])
        return left

    def _work(self) -> None:
        while taken := self._batches.get():
            if isinstance(taken, _Long):
                self._step(taken)
                continue
            batch, ahead = taken
            outcomes: list[tuple[_Work, Turn | Exception]] = []
            for model in {each.model for each in batch}:
                works = [work for work in batch if work.model is model]
                outcomes += zip(works, _tagged(model, [work.job for work in works]), strict=True)
            for model in {each.model for each in ahead}:
                try:
                    model.prepare([(each.scope, each.context) for each in ahead if each.model is model])
                except Exception:  # the turn that needs this context meets the same error, and reports it
                    continue
            self._loop.call_soon_threadsafe(self._deliver, outcomes)

    def _step(self, long: _Long) -> None:
        ended = None
        try:
            next(long.steps)
        except Exception as error:
            ended = error
        self._loop.call_soon_threadsafe(self._stepped, long.result, ended)

    def _stepped(self, result: "asyncio.Future[Any]", ended: Exception | None) -> None:
        if ended and not result.done():
            if isinstance(ended, StopIteration):
                result.set_result(ended.value)
            else:
                result.set_exception(ended)
        self._long.rotate(-1)
        self._loop.call_soon(self._dispatch)

    def _deliver(self, outcomes: list[tuple[_Work, Turn | Exception]]) -> None:
        for work, outcome in outcomes:
            if work.result.done():
                continue
            if isinstance(outcome, Turn):
                work.result.set_result(outcome)
            else:
                work.result.set_exception(outcome)
        # After the results' callbacks, so that replies leave before the next batch takes the processor.
        self._loop.call_soon(self._dispatch)


def _tagged(model: Model, jobs: list[Job]) -> list[Turn | Exception]:
    """If a batch fails, its jobs run one by one, so that a bad one harms no other."""
    try:
        return list(model.tag(jobs))
    except Exception as error:
        return [error] if len(jobs) == 1 else [_tagged(model, [job])[0] for job in jobs]
