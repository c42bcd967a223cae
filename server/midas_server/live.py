"""A session that a client has open: runs its events through the turn state and the engine, strictly in order."""

import asyncio
from collections.abc import Callable, Iterable
from enum import Enum, auto
from time import monotonic
from typing import NamedTuple, Protocol

from midas import MidasError, Turn, wire
from midas.v1 import dialog_acts_pb2 as pb
from midas_server import metrics
from midas_server.engine import Engine, Priority
from midas_server.history import History
from midas_server.logs import internal_error
from midas_server.model.model import Job, Model
from midas_server.overload import HUMAN_PACE, Overload
from midas_server.records import Claim, Record
from midas_server.turns import Change, TurnState

#: With this many responses unread, a session applies no more events.
_UNREAD = 16
#: Events applied before other sessions get the event loop.
_SLICE = 64
#: Superseded interims leave the queue only when the engine gets to them, so it needs a bound.
_QUEUED_INTERIMS = 8_192
#: While shedding, seconds that words must stay unchanged to get a provisional result.
_STEADY = 0.3


class Mark(Enum):
    FLUSH = auto()


class Host(Protocol):
    engine: Engine
    overload: Overload

    def store_soon(self, session: "LiveSession", now: bool = False) -> None: ...


class _Asked(NamedTuple):
    job: Job
    result: "asyncio.Future[Turn]"
    at: float


class LiveSession:
    """An event that needs the model holds back those after it, so results and context never depend on timing."""

    def __init__(self, host: Host, model: Model, state: TurnState, key: str, claim: Claim, owner: str) -> None:
        self._host, self._model, self.state = host, model, state
        self.key, self.claim, self.owner = key, claim, owner
        self.writes = self.written = 0
        """How many were started, and the latest that landed."""
        self.stored: History | None = None
        """What the store is known to hold."""
        self.flushes = self.flushed = 0
        """How many were asked for, and how many of those are answered."""
        self.error: MidasError | None = None
        """Why no more events are applied."""
        self.on_change: Callable[[], object] = lambda: None
        """Called when there may be a response to take, an error, or room for events."""
        self._inbox: list[pb.Event | Mark | MidasError] = []  # a deque is ten times the size
        self._responses: list[pb.ConverseResponse] = []
        self._awaited: _Asked | None = None
        self._interim: _Asked | None = None
        self._revised: int | None = None
        self._postponed = self._steady = 0
        self._new_context = self._bot_unstored = False
        self._last_turn_at = monotonic()

    @property
    def record(self) -> Record:
        return Record(self.claim, self.state.storable)

    @property
    def unstored(self) -> bool:
        return bool(self.owner) and self.state.storable is not self.stored

    @property
    def has_news(self) -> bool:
        return bool(self._responses or self.error)

    @property
    def backlog(self) -> int:
        return len(self._inbox)

    @property
    def awaited(self) -> "asyncio.Future[Turn] | None":
        """The work that holds back the next event."""
        return self._awaited.result if self._awaited else None

    @property
    def provisional(self) -> "asyncio.Future[Turn] | None":
        """The work on the open turn's latest words."""
        return self._interim.result if self._interim else None

    def send(self, items: Iterable[pb.Event | Mark | MidasError]) -> None:
        """An error ends the session once everything before it is applied."""
        if not self.error:
            self._inbox.extend(items)
            self._advance()

    def send_or_raise(self, event: pb.Event) -> None:
        """If no other event is waiting, a bad one raises here and leaves the session as it was."""
        if self._inbox or self.error:
            self.send([event])
            return
        self._inbox.append(event)
        try:
            self._step()
        except MidasError:
            self._inbox.clear()
            raise
        asyncio.get_running_loop().call_soon(self._advance)

    def take(self) -> pb.ConverseResponse | None:
        if not self._responses:
            return None
        response = self._responses.pop(0)
        if self._inbox:
            self._advance()
        return response

    def respond(self, response: pb.ConverseResponse) -> None:
        self._responses.append(response)
        self.on_change()

    def confirm(self, stored: pb.Stored) -> None:
        """Say how far the store has got. This replaces an earlier notice that is still unread."""
        if self._responses and (last := self._responses[-1]).HasField("stored"):
            stored.flushed |= last.stored.flushed
            self._responses.pop()
        self.respond(pb.ConverseResponse(stored=stored))

    def lose(self, error: MidasError) -> None:
        """End, and never write again."""
        self.owner, self.error = "", error
        self.end(error)

    def end(self, error: MidasError) -> None:
        """Apply nothing more. Responses so far can still be taken."""
        self.error = self.error or error.with_traceback(None)
        self._inbox.clear()
        self._drop_interim()
        if self._awaited:
            self._awaited.result.cancel()
        self.on_change()

    def _advance(self, _: object = None) -> None:
        try:
            for _ in range(_SLICE):
                if not self._inbox:
                    self._work_ahead()
                    break
                if len(self._responses) >= _UNREAD or not self._step():
                    break
            else:
                asyncio.get_running_loop().call_soon(self._advance)
        except MidasError as error:
            self.end(error)
        except Exception as error:
            self.end(internal_error(error))
        self.on_change()

    def _step(self) -> bool:
        """Apply the next item, unless it has to wait."""
        item, awaited = self._inbox[0], self._awaited
        if isinstance(item, MidasError):
            raise item
        if item is Mark.FLUSH:
            self._inbox.pop(0)
            self.flushes += 1
            self._host.store_soon(self, now=True)
            return True
        if awaited and not awaited.result.done():
            return False
        outcome = self.state.apply(item, awaited.result.result() if awaited else None)
        if isinstance(outcome, Job):
            self._awaited = self._ask_final(outcome)
            return True
        self._awaited = None
        self._inbox.pop(0)
        if outcome is Change.WORDS:
            self._revised, self._new_context = self.state.seq, False
        elif isinstance(outcome, pb.Result):
            self._responses.append(pb.ConverseResponse(result=outcome))
            if not outcome.duplicate:
                self._turn_over()
                metrics.count_turn(outcome.acts)
            if awaited:
                metrics.FINAL_SECONDS.observe(self._waited(awaited))
                self._last_turn_at = monotonic()
        elif outcome is Change.DISCARDED:
            self._turn_over()
        elif outcome is Change.BOT_FINISHED:
            self._new_context = self._bot_unstored = True
        return True

    def _ask_final(self, job: Job) -> _Asked:
        engine, interim = self._host.engine, self._interim
        # An interim that may still be queued would wait behind every final.
        if interim and interim.job == job and (interim.result.done() or not engine.depth(Priority.INTERIM)):
            result = interim.result
        else:
            self._drop_interim()
            result = engine.submit(self._model, job)
        if not result.done():
            result.add_done_callback(self._advance)
        return _Asked(job, result, monotonic())

    def _work_ahead(self) -> None:
        """With no event waiting: tag the open turn's words so far, or encode what the bot has just said."""
        if self.error:
            return
        engine = self._host.engine
        if self._bot_unstored:
            self._store_soon()
        if self._new_context:
            job, self._new_context = self.state.job(), False
            engine.prepare(self._model, job.scope, job.context)
        if self._revised is None:
            return
        if self._host.overload.shedding and self._steady != self._revised:
            if self._postponed != self._revised:
                self._postponed = self._revised
                asyncio.get_running_loop().call_later(_STEADY, self._reconsider, self._revised)
            return
        job, seq, self._revised = self.state.job(), self._revised, None
        # An interim that supersedes an unanswered one has inherited its wait.
        since = self._interim.at if self._interim and not self._interim.result.done() else monotonic()
        if not (self._interim and self._interim.job == job):
            self._drop_interim()
            if engine.depth(Priority.INTERIM) >= _QUEUED_INTERIMS:
                metrics.SHED_INTERIMS.inc()
                return
            self._interim = _Asked(job, engine.submit(self._model, job, Priority.INTERIM), since)
        asked = self._interim = self._interim._replace(at=since)
        asked.result.add_done_callback(lambda _: self._answer_interim(asked, seq))

    def _reconsider(self, seq: int) -> None:
        self._host.overload.observe(_STEADY, live=monotonic() - self._last_turn_at > HUMAN_PACE)
        if seq == self._revised:
            self._steady = seq
            self._advance()
        else:
            metrics.SHED_INTERIMS.inc()

    def _answer_interim(self, asked: _Asked, seq: int) -> None:
        if asked.result.cancelled() or asked.result.exception() or asked is not self._interim:
            return  # if the model failed, the turn's final result reports it
        response = pb.ConverseResponse()
        result = response.result
        wire.write_turn(asked.result.result(), result)
        result.turn, result.seq, result.final = self.state.turn, seq, False
        metrics.INTERIM_SECONDS.observe(self._waited(asked))
        self.respond(response)

    def _turn_over(self) -> None:
        self._revised, self._new_context = None, False
        self._drop_interim()
        self._store_soon()

    def _store_soon(self) -> None:
        """Only for an utterance or a turn that is over. The client keeps the events between until then."""
        self._bot_unstored = False
        if self.unstored:
            self._host.store_soon(self)

    def _drop_interim(self) -> None:
        if self._interim and self._interim.result.cancel():
            metrics.SHED_INTERIMS.inc()
            self._waited(self._interim)
        self._interim = None

    def _waited(self, asked: _Asked) -> float:
        wait = monotonic() - asked.at
        self._host.overload.observe(wait, live=asked.at - self._last_turn_at > HUMAN_PACE)
        return wait
