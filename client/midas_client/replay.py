"""The client's half of the Converse protocol, with no I/O: a transport only carries what goes in and out."""

import copy
import uuid
from dataclasses import dataclass, field, replace
from typing import Protocol

from grpc import StatusCode

from midas import ClosedError, DeadlineError, Description, InvalidInputError, MidasError, Turn, UnavailableError, wire
from midas.admission import Admission
from midas.v1 import dialog_acts_pb2 as pb
from midas_client import failures
from midas_client.backlog import CAPACITY, Backlog

#: How a server ends a stream that it has no quarrel with, such as an idle one.
_DISMISSED = frozenset({StatusCode.OK, StatusCode.DEADLINE_EXCEEDED})


class Waiter(Protocol):
    """A future, of asyncio or of threads. It is given None if the session fails."""

    def done(self) -> bool: ...
    def set_result(self, result: Turn | None, /) -> None: ...


@dataclass(slots=True)
class Counts:
    reconnects: int = 0
    stray_finals: int = 0
    """Final results that nothing asked for. A sound server sends none."""


@dataclass(slots=True)
class _End:
    event: pb.Event
    waiter: Waiter
    repeats: list[Waiter] = field(default_factory=list)
    result: Turn | None = None


class Replay:
    def __init__(self, opening: pb.OpenSession, address: str) -> None:
        self.opening = opening
        opening.client_id = uuid.uuid4().hex
        self.resumed = False
        self.seq = 0
        self.counts = Counts()
        self.stream = 0
        """Changes whenever a stream starts or ends, so that a writer can tell that its own is over."""
        self.leaving = False
        """The server asked this stream to move."""
        self.error: MidasError | None = None
        """Why the session can't go on."""
        self._admission = Admission()
        self._refused: dict[int, InvalidInputError] = {}  # by `seq`, until the caller has been told
        self._address = address
        self._backlog = Backlog()
        self._turn = 0  # relative, until the first Opened gives the open turn's number
        self._turn_start = 0  # provisional results up to this event are stale
        self._has_words = False
        self._unanswered: dict[int, _End] = {}
        self._last_end: _End | None = None
        self._openers: list[Waiter] = []
        self._greeting: pb.ConverseRequest | None = None
        self._live = False
        self._asking_why = False
        self._sent = self._replayed = 0
        self._closing = self._flush_sent = self._flushed = self._stored = self._reported = False
        self._failures = 0
        self._trouble: MidasError | None = None

    # What the caller does

    @property
    def opened(self) -> bool:
        return bool(self.opening.owner_token)

    @property
    def finished(self) -> bool:
        return self._flushed or self.error is not None

    @property
    def said_all(self) -> bool:
        """Whether the transport should close its side of the stream."""
        return self.finished or (self._asking_why and self._greeting is None)

    def adopt(self, description: Description) -> None:
        """Learn the limits. An event that was taken before, and breaks one, is dropped."""
        if self._admission.values:
            return
        self._admission.adopt(description, self.opening.model)
        self._admission.new_turn()
        for seq, event in list(self._backlog.events.items()):
            try:
                self._admission.admit(event)
            except InvalidInputError as error:
                self._backlog.remove(seq)
                self._refused[seq] = error

    def raise_refusal(self, up_to: int) -> None:
        """Tell the caller, once, if `adopt` dropped an event up to this one."""
        if errors := [self._refused.pop(seq) for seq in list(self._refused) if seq <= up_to]:
            raise type(errors[0])(f"an event from before the session opened was left out: {errors[0]}")

    def await_open(self, waiter: Waiter) -> None:
        self._openers.append(waiter)

    def check_usable(self) -> None:
        if self._closing:
            raise ClosedError("the session is closed: client.session(id) opens it again")
        if self.error:
            raise self.failure()

    def add(self, event: pb.Event) -> None:
        self.check_usable()
        if self._backlog.full:
            raise UnavailableError(
                f"{CAPACITY // 2**20} MiB of events are waiting to be stored, so this one was not taken: "
                f"{self._trouble or 'check the server and its Redis.'}"
            )
        self._admission.admit(event)
        self._has_words |= event.WhichOneof("kind") in ("interim", "commit")
        self._append(event)

    def discard(self) -> None:
        self.check_usable()
        self._last_end = None
        if self._has_words:
            self._append(pb.Event(discard_turn=pb.DiscardTurn()))
            self._turn_over()

    def end(self, waiter: Waiter, sensitive: bool) -> None:
        """With no event since the last end, this repeats that turn, and nothing is sent."""
        self.check_usable()
        if end := self._last_end:
            end.repeats = [*(each for each in end.repeats if not each.done()), waiter]
            self._answer(end)
            return
        event = pb.Event()
        event.end_turn.sensitive = sensitive
        self._append(event)
        self._last_end = self._unanswered[self._turn] = _End(event, waiter)
        self._turn += 1
        self._turn_over()

    def _turn_over(self) -> None:
        self._turn_start, self._has_words = self.seq, False
        self._admission.new_turn()

    def _append(self, event: pb.Event) -> None:
        self.seq += 1
        event.seq, event.turn = self.seq, self._turn
        self._backlog.add(event)
        self._last_end = None

    def start_closing(self) -> None:
        if not self._closing and not self.finished:
            self.discard()
            # A live stream is always flushed, which also repairs a store that has lost the session.
            self._flushed = not (self._live or self._unstored or self._unanswered)
        self._closing = True

    def finish_closing(self, timeout: float) -> None:
        """Raises if something is not stored, unless the caller has been told why already."""
        if not self.finished:
            self.fail(self.late(f"the session was not fully stored within {timeout:g} s, so its end may be lost"))
        if self.error and self._unstored and not self._flushed and not self._reported:
            raise self.failure()
        self.raise_refusal(self.seq)

    @property
    def _unstored(self) -> bool:
        return bool(self._backlog.events) or (self.opened and not self._stored)

    def fail(self, error: MidasError, reported: bool = False) -> None:
        self.error = self.error or error
        self._reported |= reported
        for end in self._unanswered.values():
            _resolve([end.waiter, *end.repeats], None)
        _resolve(self._openers, None)

    def failure(self) -> MidasError:
        """The error to raise: a copy, so that tracebacks don't pile up on it."""
        assert self.error
        self._reported = True
        return copy.copy(self.error)

    def late(self, what: str) -> DeadlineError:
        return DeadlineError(f"{what}. {self._trouble or 'Check the load on the server and on its Redis.'}")

    def give_up_opening(self, timeout: float) -> None:
        self.fail(self._trouble or self.late(f"{self._address} did not open the session within {timeout:g} s"))

    # What the transport does

    def connect(self) -> int:
        """A new stream starts."""
        self._greeting = pb.ConverseRequest(open=self.opening)
        self.leaving = self._flush_sent = False
        self.stream += 1
        return self.stream

    def next_request(self) -> pb.ConverseRequest | None:
        if not self._live:
            greeting, self._greeting = self._greeting, None
            return greeting
        if events := self._backlog.after(self._sent, self._admission.values.get("events_per_request", 64)):
            self._sent = events[-1].seq
        flush = self._closing and not self._flush_sent and (not events or self._sent == self.seq)
        self._flush_sent |= flush
        if self._greeting is not None:
            request, self._greeting = self._greeting, None
            request.events.extend(events)
            request.flush = flush
            return request
        return pb.ConverseRequest(events=events, flush=flush) if events or flush else None

    def receive(self, response: pb.ConverseResponse) -> Turn | None:
        """Returns a provisional result, if this is one and it is still current."""
        match response.WhichOneof("kind"):
            case "result" if response.result.final:
                self._on_final(response.result)
            case "result" if response.result.seq > self._turn_start:
                return wire.read_turn(response.result)
            case "stored":
                self._on_stored(response.stored)
            case "opened":
                self._on_opened(response.opened)
            case "go_away":
                self.leaving = True
        return None

    def _on_opened(self, opened: pb.Opened) -> None:
        if self.opened:
            self.counts.reconnects += 1
        else:
            self.opening.session_id, self.resumed, self._stored = opened.session_id, opened.resumed, opened.resumed
            for event in self._backlog.events.values():
                event.turn += opened.turn
            self._unanswered = {turn + opened.turn: end for turn, end in self._unanswered.items()}
            self._turn += opened.turn
        self.opening.owner_token = opened.owner_token
        self.opening.checkpoint = opened.checkpoint or self.opening.checkpoint
        self._live, self._trouble = True, None
        self.leaving |= self._asking_why  # nothing is wrong, but this stream can't carry events
        self._sent, self._replayed = opened.applied_seq, self.seq
        # An end that was applied, but whose result was lost, is asked for again.
        if lost := [end.event for end in self._unanswered.values() if end.event.seq <= opened.applied_seq]:
            self._greeting = pb.ConverseRequest(events=lost)
        _resolve(self._openers, None)

    def _on_final(self, result: pb.Result) -> None:
        if end := self._unanswered.pop(result.turn, None):
            end.result = wire.read_turn(result)
            end.result.duplicate = False  # at most the server's second answer, but the caller's first
            self._failures = 0
            self._answer(end)
        elif result.seq > self._replayed:
            self.counts.stray_finals += 1

    def _answer(self, end: _End) -> None:
        if end.result:
            _resolve([end.waiter], end.result)
            if end.repeats:
                _resolve(end.repeats, replace(end.result, duplicate=True))

    def _on_stored(self, stored: pb.Stored) -> None:
        waiting = len(self._backlog.events)
        self._backlog.forget(stored.seq)
        if len(self._backlog.events) < waiting:
            self._failures = 0
        self.opening.checkpoint = stored.checkpoint or self.opening.checkpoint
        self._stored = True
        self._flushed |= stored.flushed

    def disconnect(self, code: StatusCode, details: str | None) -> float | None:
        """The stream ended. Returns the pause before the next, or None if none is needed until the next call."""
        was_live, self._live = self._live, False
        self.stream += 1
        # Some proxies, such as HAProxy 2.6, turn a refusal into CANCELLED unless the client has closed its side.
        # So the next stream sends only `open`, and closes.
        self._asking_why = not was_live and code is StatusCode.CANCELLED
        if self.finished:
            return None
        dismissed = was_live and not self.leaving and code in _DISMISSED
        passing = code in failures.BROKEN | _DISMISSED or (self.opened and code is StatusCode.RESOURCE_EXHAUSTED)
        if not passing:
            self.fail(failures.explained(code, details, self._address))
            return None
        if not dismissed and not self.leaving:
            self._trouble = failures.explained(code, details, self._address)
        owed = self._unanswered or (self._closing and self._unstored) or not self.opened
        if self._closing and not owed:
            self._flushed = True
        if (dismissed or self._closing) and not owed:
            return None
        self._failures += 1
        return failures.pause(self._failures) if owed or was_live or self._backlog.events else None


def _resolve(waiters: list[Waiter], result: Turn | None) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(result)
    waiters.clear()
