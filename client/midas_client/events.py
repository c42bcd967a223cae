"""The calls of a session that return at once, shared by the sync and asyncio sessions."""

import logging
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from midas import Description, MidasError, SessionAbortedError, Turn, checks
from midas.calls import EventWriter, Sent
from midas.session import OnProvisional
from midas.v1 import dialog_acts_pb2 as pb
from midas_client.connections import Target
from midas_client.replay import Counts, Replay, Waiter

log = logging.getLogger("midas_client")


@contextmanager
def closing_after(error: BaseException | None) -> Iterator[None]:
    """A failure to close must not hide the error that ended the block: it becomes a note on that one."""
    try:
        yield
    except MidasError as failure:
        if error is None:
            raise
        error.add_note(f"Closing failed too: {failure}")


class EventCalls(EventWriter[Sent]):
    _sent: Sent

    def __init__(self, target: Target, opening: pb.OpenSession, on_provisional: OnProvisional | None) -> None:
        self.id = opening.session_id
        self.resumed = False
        self.on_provisional = checks.callback(on_provisional)
        self._target = target
        self._replay = Replay(opening, target.address)
        self._lock = threading.RLock()
        if target.description:
            self._replay.adopt(target.description)

    @property
    def last_event(self) -> int:
        """The number of the latest event, which is the `event` of the result that answers it."""
        return self._replay.seq

    @property
    def counts(self) -> Counts:
        return self._replay.counts

    def discard_turn(self) -> Sent:
        """Drop the open turn's words."""
        with self._lock:
            self._replay.discard()
            self._wake()
        return self._sent

    def _send(self, event: pb.Event) -> Sent:
        with self._lock:
            self._replay.add(event)
            self._wake()
        return self._sent

    def _end(self, waiter: Waiter, sensitive: bool) -> None:
        with self._lock:
            self._replay.end(waiter, bool(sensitive))
            self._wake()

    def _final(self, turn: Turn | None) -> Turn:
        if turn is None:
            raise self._replay.failure()
        self._replay.raise_refusal(turn.event)
        return turn

    def _no_final(self) -> MidasError:
        return self._replay.late(
            f"no result within {self._target.timeout:g} s. The turn still lands, once: "
            "don't send its words again, but call end_turn() to wait for it once more"
        )

    def _finish_opening(self) -> None:
        with self._lock:
            if not self._replay.opened:
                self._replay.give_up_opening(self._target.timeout)
                raise self._replay.failure()

    def _deleted(self) -> None:
        """This client deleted the session, so there is nothing left to store and nothing to raise on closing."""
        with self._lock:
            error = SessionAbortedError("the session was deleted; client.session(id) starts it afresh")
            self._replay.fail(error, reported=True)
            self._wake()

    def _connect(self, description: Description) -> int:
        self._target.description = description
        self._replay.adopt(description)
        return self._replay.connect()

    def _receive(self, response: pb.ConverseResponse) -> None:
        with self._lock:
            provisional = self._replay.receive(response)
            if response.HasField("opened"):
                self.resumed = self._replay.resumed
                self._wake()
            elif self._replay.finished:
                self._wake()
        if provisional and (callback := self.on_provisional):
            try:
                self._call(callback, provisional)
            except Exception:
                log.exception("on_provisional raised; the session goes on")

    def _call(self, callback: OnProvisional, provisional: Turn) -> None:
        callback(provisional)

    @abstractmethod
    def _wake(self) -> None:
        """There is something to send, or the session is finished. Called with the lock held."""
