"""The SDK for threads."""

import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any, Self
from weakref import WeakSet

import grpc

from midas import ClosedError, Description, MidasError, SessionInfo, Turn, Words, wire
from midas.calls import Mode, opening
from midas.conversation import Conversation
from midas.session import OnProvisional
from midas.v1 import dialog_acts_pb2 as pb
from midas_client import unary
from midas_client.connections import ADDRESS, CONNECTIONS, OPTIONS, TIMEOUT, Pool, Target, TlsChoice
from midas_client.events import EventCalls, closing_after
from midas_client.failures import BROKEN, Attempts


class Session(EventCalls[None]):
    """One conversation. Any thread may call it; `on_provisional` runs on the session's own."""

    _sent = None

    def __init__(
        self, target: Target, pool: Pool[grpc.Channel], opening: pb.OpenSession, on_provisional: OnProvisional | None
    ) -> None:
        super().__init__(target, opening, on_provisional)
        self._pool = pool
        self._changed = threading.Condition(self._lock)
        self._reader: threading.Thread | None = None
        self._stream: Any = None

    def end_turn(self, *, sensitive: bool = False) -> Turn:
        """Commit the tail, end the turn and return its final result. `sensitive` stores only its acts."""
        self._check_thread()
        waiter: Future[Turn | None] = Future()
        self._end(waiter, sensitive)
        return self._wait(waiter)

    def user(
        self, words: Words, *, over_bot: bool | None = None, speaker: str | None = None, sensitive: bool = False
    ) -> Turn:
        """`commit`, then `end_turn`, in one request."""
        self._check_thread()
        waiter: Future[Turn | None] = Future()
        with self._lock:
            self.commit(words, over_bot=over_bot, speaker=speaker)
            self._end(waiter, sensitive)
        return self._wait(waiter)

    def close(self) -> None:
        """Discard an un-ended turn and wait until all is stored. The session lives on in the store."""
        self._start_closing()
        self._finish_closing(time.monotonic() + self._target.timeout)

    def _start_closing(self) -> None:
        self._check_thread()
        with self._lock:
            self._replay.start_closing()
            self._wake()

    def _finish_closing(self, deadline: float) -> None:
        try:
            if (reader := self._reader) and not self._replay.finished:
                reader.join(deadline - time.monotonic())
            with self._lock:
                self._replay.finish_closing(self._target.timeout)
        finally:
            self._hang_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with closing_after(error):
            self.close()

    def _open(self) -> None:
        waiter: Future[Turn | None] = Future()
        with self._lock:
            self._replay.await_open(waiter)
            self._wake()
        try:
            with suppress(TimeoutError):
                waiter.result(self._target.timeout)
            self._finish_opening()
        except BaseException:
            self._hang_up()
            raise

    def _wait(self, waiter: Future[Turn | None]) -> Turn:
        try:
            turn = waiter.result(self._target.timeout)
        except TimeoutError:
            with self._lock:
                waiter.cancel()
            raise self._no_final() from None
        return self._final(turn)

    def _check_thread(self) -> None:
        if threading.current_thread() is self._reader:
            raise MidasError("on_provisional can't wait for its own session: make this call from another thread")

    def _hang_up(self) -> None:
        with self._lock:
            self._replay.fail(ClosedError("the session is closed"), reported=True)
            self._changed.notify_all()
            if self._stream:
                self._stream.cancel()

    def _wake(self) -> None:
        self._changed.notify_all()
        if self._reader is None and not self._replay.finished:
            reader = threading.Thread(target=self._run, name="midas-session", daemon=True)
            reader.start()
            self._reader = reader

    def _run(self) -> None:
        while True:
            ending = self._converse()
            with self._lock:
                pause = self._replay.disconnect(*ending)
                self._changed.notify_all()
                if pause is None or self._changed.wait_for(lambda: self._replay.finished, pause):
                    self._reader = self._stream = None
                    return

    def _converse(self) -> tuple[grpc.StatusCode, str | None]:
        """Runs one stream to its end."""
        try:
            with self._pool.lease() as connection:
                try:
                    self._follow(connection.stub)
                except grpc.RpcError as error:
                    connection.retired |= error.code() in BROKEN
                    return error.code(), error.details()
                return grpc.StatusCode.OK, None
        except (ClosedError, ValueError):  # gRPC raises ValueError on a closed channel
            self._hang_up()
            return grpc.StatusCode.CANCELLED, None

    def _follow(self, stub: Any) -> None:
        target = self._target
        description = target.description or wire.read_description(
            stub.Describe(pb.DescribeRequest(), timeout=target.timeout, metadata=target.metadata)
        )
        with self._lock:
            requests = self._requests(self._connect(description))
            stream = self._stream = stub.Converse(requests, metadata=target.metadata)
        for response in stream:
            self._receive(response)
            if self._replay.leaving:
                stream.cancel()

    def _requests(self, stream: int) -> Iterator[pb.ConverseRequest]:
        replay = self._replay
        while True:
            with self._lock:
                if replay.stream != stream or replay.said_all:
                    return
                if (request := replay.next_request()) is None:
                    self._changed.wait()
                    continue
            yield request


class Client:
    """Connects on first use. `timeout` is in seconds, for each call that waits. Threads may share one client."""

    def __init__(
        self,
        address: str = ADDRESS,
        *,
        api_key: str | None = None,
        tls: TlsChoice = None,
        timeout: float = TIMEOUT,
        connections: int = CONNECTIONS,
    ) -> None:
        self._target = Target(address, api_key, tls, timeout)
        self._pool = Pool(self._connect, lambda channel: channel.close(), connections)
        self._sessions: WeakSet[Session] = WeakSet()
        self._lock = threading.Lock()

    def session(
        self,
        id: str | None = None,
        mode: Mode = "either",
        on_provisional: OnProvisional | None = None,
        model: str | None = None,
        all_scores: bool = False,
    ) -> Session:
        """Open a session, taking it over from any client that holds it. Close it, or use it in a `with` block."""
        self._pool.check_open()
        session = Session(self._target, self._pool, opening(id, mode, model, all_scores), on_provisional)
        session._open()
        with self._lock:
            self._sessions.add(session)
        return session

    def tag_turn(
        self,
        session_id: str,
        words: Words,
        bot: str | None = None,
        turn_id: str | None = None,
        *,
        over_bot: bool | None = None,
        sensitive: bool = False,
        speaker: str | None = None,
        model: str | None = None,
        all_scores: bool = False,
    ) -> Turn:
        """One turn of a session in one call. A retry with the same `turn_id` adds nothing."""
        return self._call(
            unary.tag_turn(session_id, words, bot, turn_id, over_bot, sensitive, speaker, model, all_scores)
        )

    def tag(
        self, conversations: Iterable[Conversation], *, model: str | None = None, all_scores: bool = False
    ) -> unary.Tagged:
        """For each conversation, a result per turn: None where the model does not tag the speaker."""
        return [tagged for call in unary.tag(conversations, model, all_scores) for tagged in self._call(call)]

    def describe(self) -> Description:
        """The server's models, labels, limits and device."""
        return self._call(unary.describe())

    def get_session(self, id: str) -> SessionInfo:
        """What is stored of a session."""
        return self._call(unary.get_session(id))

    def delete_session(self, id: str) -> bool:
        """Remove a session, and say whether there was one."""
        existed = self._call(unary.delete_session(id))
        for session in self._open_sessions():
            if session.id == id:
                session._deleted()
        return existed

    def close(self) -> None:
        """Close the sessions that are still open, then the connections."""
        deadline = time.monotonic() + self._target.timeout
        with ExitStack() as closing:
            closing.callback(self._pool.close)
            for session in self._open_sessions():
                session._start_closing()
                closing.callback(session._finish_closing, deadline)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with closing_after(error):
            self.close()

    def _open_sessions(self) -> list[Session]:
        with self._lock:
            return list(self._sessions)

    def _connect(self) -> grpc.Channel:
        if credentials := self._target.credentials:
            return grpc.secure_channel(self._target.address, credentials, OPTIONS)
        return grpc.insecure_channel(self._target.address, OPTIONS)

    def _call(self, call: unary.Call[unary.Reply]) -> unary.Reply:
        attempts = Attempts(self._target.address, self._target.timeout)
        while True:
            with self._pool.lease() as connection:
                method = getattr(connection.stub, call.method)
                try:
                    return call.read(method(call.request, timeout=attempts.time_left, metadata=self._target.metadata))
                except grpc.RpcError as error:
                    connection.retired |= error.code() in BROKEN
                    pause = attempts.failed(error.code(), error.details())
            time.sleep(pause)
