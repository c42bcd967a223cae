"""The calls of a session that return at once, shared by the sync and asyncio sessions."""

import logging
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, Literal, TypeVar

from midas import Description, InvalidInputError, MidasError, SessionAbortedError, Turn, Words, wire
from midas.session import OnProvisional
from midas.v1 import dialog_acts_pb2 as pb
from midas_client import checks
from midas_client.connections import Target
from midas_client.replay import Counts, Replay, Waiter

log = logging.getLogger("midas_client")

Mode = Literal["either", "create", "resume"]
Sent = TypeVar("Sent")

_MODES = {"either": pb.OPEN_MODE_UNSPECIFIED, "create": pb.OPEN_MODE_CREATE, "resume": pb.OPEN_MODE_RESUME}


def opening(id: str | None, mode: Mode, model: str | None, all_scores: bool) -> pb.OpenSession:
    if not isinstance(mode, str) or mode not in _MODES:
        raise InvalidInputError('mode must be "either", "create" or "resume"')
    if id is None:
        if mode == "resume":
            raise InvalidInputError('mode="resume" needs the id of the session')
        id, mode = uuid.uuid4().hex, "create"  # with no history to read, it can start while Redis is away
    return pb.OpenSession(
        session_id=checks.session_id(id),
        mode=_MODES[mode],
        model=checks.name("model", model),
        all_scores=bool(all_scores),
    )


@contextmanager
def closing_after(error: BaseException | None) -> Iterator[None]:
    """A failure to close must not hide the error that ended the block: it becomes a note on that one."""
    try:
        yield
    except MidasError as failure:
        if error is None:
            raise
        error.add_note(f"Closing failed too: {failure}")


class EventCalls(ABC, Generic[Sent]):
    _sent: Sent

    def __init__(self, target: Target, opening: pb.OpenSession, on_provisional: OnProvisional | None) -> None:
        if on_provisional is not None and not callable(on_provisional):
            raise InvalidInputError("on_provisional must be a function that takes a Turn")
        self.id = opening.session_id
        self.resumed = False
        self.on_provisional = on_provisional
        self._target = target
        self._replay = Replay(opening, target.address)
        self._lock = threading.RLock()
        if target.description:
            self._replay.limits.adopt(target.description, opening.model)

    @property
    def last_event(self) -> int:
        """The number of the latest event, which is the `event` of the result that answers it."""
        return self._replay.seq

    @property
    def counts(self) -> Counts:
        return self._replay.counts

    def bot(self, text: str) -> Sent:
        """The bot said this, and was heard whole. SSML tags are not words."""
        event = pb.Event()
        event.bot_said.text = checks.text("text", text)
        return self._send(event)

    def bot_speaking(self, heard_so_far: str) -> Sent:
        """The bot is speaking, and this much of its utterance has been heard."""
        event = pb.Event()
        event.bot_speaking.heard_so_far = checks.text("heard_so_far", heard_so_far)
        return self._send(event)

    def bot_stopped(self, heard: str | None = None) -> Sent:
        """The bot fell silent. `heard` corrects how much was heard."""
        return self._send(pb.Event(bot_stopped=pb.BotStopped(heard=checks.optional_text("heard", heard))))

    def interim(self, words: Words, over_bot: bool | None = None, *, speaker: str | None = None) -> Sent:
        """Replace the turn's tail."""
        event = pb.Event()
        _write_words(event.interim, words, over_bot, speaker)
        return self._send(event)

    def commit(
        self, words: Words, id: str | None = None, over_bot: bool | None = None, *, speaker: str | None = None
    ) -> Sent:
        """Add a fragment to the turn and clear the tail, or replace the fragment that has this `id`."""
        event = pb.Event()
        _write_words(event.commit, words, over_bot, speaker)
        if id is not None:
            event.commit.id = checks.text("id", id)
        return self._send(event)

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
        self._replay.limits.adopt(description, self._replay.opening.model)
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


def _write_words(into: pb.Interim | pb.Commit, words: Words, over_bot: bool | None, speaker: str | None) -> None:
    into.SetInParent()
    wire.write_hypotheses(checks.nbest(words), into.alternatives)
    if over_bot is not None:
        into.over_bot = bool(checks.flag("over_bot", over_bot))
    if speaker is not None:
        into.speaker = checks.text("speaker", speaker)
