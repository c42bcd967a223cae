"""The SDK for asyncio."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Generator, Iterable
from contextlib import suppress
from typing import Any, Self
from weakref import WeakSet

import grpc

from midas import ClosedError, Description, SessionInfo, Turn, Words, wire
from midas.calls import Mode, opening
from midas.conversation import Conversation
from midas.session import DONE, Done, OnProvisional
from midas.v1 import dialog_acts_pb2 as pb
from midas_client import unary
from midas_client.connections import ADDRESS, CONNECTIONS, OPTIONS, TIMEOUT, Pool, Target, TlsChoice
from midas_client.events import EventCalls, closing_after, log
from midas_client.failures import BROKEN, Attempts

#: Seconds for gRPC to report the end of a cancelled call. It logs an error if the call's loop has closed by then.
_LAST_CALLBACKS = 0.05


class AsyncSession(EventCalls[Done]):
    """One conversation, to be called from its event loop. Awaiting it, or entering it, waits until it is open."""

    _sent = DONE

    def __init__(
        self,
        target: Target,
        pool: Pool[grpc.aio.Channel],
        opening: pb.OpenSession,
        on_provisional: OnProvisional | None,
    ) -> None:
        super().__init__(target, opening, on_provisional)
        self._pool = pool
        self._changed = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None
        self._callbacks: set[asyncio.Task[None]] = set()

    async def end_turn(self, *, sensitive: bool = False) -> Turn:
        """Commit the tail, end the turn and return its final result. `sensitive` stores only its acts."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[Turn | None] = loop.create_future()
        self._end(waiter, sensitive)
        timer = loop.call_later(self._target.timeout, self._expire, waiter)
        try:
            return self._final(await waiter)
        finally:
            timer.cancel()

    async def user(
        self, words: Words, *, over_bot: bool | None = None, speaker: str | None = None, sensitive: bool = False
    ) -> Turn:
        """`commit`, then `end_turn`, in one request."""
        self.commit(words, over_bot=over_bot, speaker=speaker)
        return await self.end_turn(sensitive=sensitive)

    async def close(self) -> None:
        """Discard an un-ended turn and wait until all is stored. The session lives on in the store."""
        self._replay.start_closing()
        self._wake()
        try:
            if self._reader and not self._replay.finished:
                await asyncio.wait([self._reader], timeout=self._target.timeout)
            self._replay.finish_closing(self._target.timeout)
        finally:
            self._hang_up()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        self._replay.check_usable()
        if not self._replay.opened:
            waiter: asyncio.Future[Turn | None] = asyncio.get_running_loop().create_future()
            self._replay.await_open(waiter)
            self._wake()
            try:
                await asyncio.wait([waiter], timeout=self._target.timeout)
                self._finish_opening()
            except BaseException:
                self._hang_up()
                raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with closing_after(error):
            await self.close()

    def _expire(self, waiter: asyncio.Future[Turn | None]) -> None:
        if not waiter.done():
            waiter.set_exception(self._no_final())

    def _call(self, callback: OnProvisional, provisional: Turn) -> None:
        if inspect.iscoroutine(outcome := callback(provisional)):
            task = asyncio.create_task(_logged(outcome))
            self._callbacks.add(task)
            task.add_done_callback(self._callbacks.discard)

    def _hang_up(self) -> None:
        self._replay.fail(ClosedError("the session is closed"), reported=True)
        if self._reader:
            self._reader.cancel()

    def _wake(self) -> None:
        self._changed.set()
        if self._reader is None and not self._replay.finished:
            self._reader = asyncio.get_running_loop().create_task(self._run(), name="midas-session")

    async def _run(self) -> None:
        try:
            while (pause := self._replay.disconnect(*await self._converse())) is not None:
                await asyncio.sleep(pause)
                if self._replay.finished:
                    break
        except ClosedError as error:
            self._replay.fail(error)
        except asyncio.CancelledError:
            if not self._replay.finished:  # the loop is ending with the session open
                await asyncio.sleep(_LAST_CALLBACKS)
            raise
        finally:
            self._reader = None

    async def _converse(self) -> tuple[grpc.StatusCode, str | None]:
        """Runs one stream to its end."""
        with self._pool.lease() as connection:
            try:
                code, details = await self._follow(connection.stub), None
            except grpc.aio.AioRpcError as error:
                code, details = error.code(), error.details()
            connection.retired |= code in BROKEN
            return code, details

    async def _follow(self, stub: Any) -> grpc.StatusCode:
        target = self._target
        description = target.description or wire.read_description(
            await stub.Describe(pb.DescribeRequest(), timeout=target.timeout, metadata=target.metadata)
        )
        self._connect(description)
        stream = stub.Converse(metadata=target.metadata)
        writer = asyncio.create_task(self._write(stream))
        try:
            while (response := await stream.read()) is not grpc.aio.EOF:
                self._receive(response)
                if self._replay.leaving:
                    return grpc.StatusCode.CANCELLED
            return grpc.StatusCode.OK
        finally:
            writer.cancel()
            stream.cancel()

    async def _write(self, stream: grpc.aio.StreamStreamCall[pb.ConverseRequest, pb.ConverseResponse]) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader learns why
            while not self._replay.said_all:
                if (request := self._replay.next_request()) is not None:
                    await stream.write(request)
                else:
                    self._changed.clear()
                    await self._changed.wait()
            await stream.done_writing()


async def _logged(callback: Awaitable[object]) -> None:
    try:
        await callback
    except Exception:
        log.exception("on_provisional raised; the session goes on")


class AsyncClient:
    """The twin of `Client`, for one event loop."""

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
        self._pool = Pool(self._connect, self._disconnect, connections)
        self._sessions: WeakSet[AsyncSession] = WeakSet()
        self._disconnecting: set[asyncio.Task[None]] = set()

    def session(
        self,
        id: str | None = None,
        mode: Mode = "either",
        on_provisional: OnProvisional | None = None,
        model: str | None = None,
        all_scores: bool = False,
    ) -> AsyncSession:
        """A session, which opens on `async with`, on `await` or in the background at its first event."""
        self._pool.check_open()
        session = AsyncSession(self._target, self._pool, opening(id, mode, model, all_scores), on_provisional)
        self._sessions.add(session)
        return session

    async def tag_turn(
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
        return await self._call(
            unary.tag_turn(session_id, words, bot, turn_id, over_bot, sensitive, speaker, model, all_scores)
        )

    async def tag(
        self, conversations: Iterable[Conversation], *, model: str | None = None, all_scores: bool = False
    ) -> unary.Tagged:
        """For each conversation, a result per turn: None where the model does not tag the speaker."""
        return [tagged for call in unary.tag(conversations, model, all_scores) for tagged in await self._call(call)]

    async def describe(self) -> Description:
        """The server's models, labels, limits and device."""
        return await self._call(unary.describe())

    async def get_session(self, id: str) -> SessionInfo:
        """What is stored of a session."""
        return await self._call(unary.get_session(id))

    async def delete_session(self, id: str) -> bool:
        """Remove a session, and say whether there was one."""
        existed = await self._call(unary.delete_session(id))
        for session in list(self._sessions):
            if session.id == id and session._replay.opened:
                session._deleted()
        return existed

    async def close(self) -> None:
        """Close the sessions that are still open, then the connections."""
        try:
            outcomes = await asyncio.gather(*[each.close() for each in self._sessions], return_exceptions=True)
        finally:
            self._pool.close()
            await asyncio.gather(*self._disconnecting)
        if error := next(filter(None, outcomes), None):
            raise error

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with closing_after(error):
            await self.close()

    def _connect(self) -> grpc.aio.Channel:
        if credentials := self._target.credentials:
            return grpc.aio.secure_channel(self._target.address, credentials, OPTIONS)
        return grpc.aio.insecure_channel(self._target.address, OPTIONS)

    def _disconnect(self, channel: grpc.aio.Channel) -> None:
        task = asyncio.create_task(channel.close(None))
        self._disconnecting.add(task)
        task.add_done_callback(self._disconnecting.discard)

    async def _call(self, call: unary.Call[unary.Reply]) -> unary.Reply:
        attempts = Attempts(self._target.address, self._target.timeout)
        while True:
            with self._pool.lease() as connection:
                method = getattr(connection.stub, call.method)
                try:
                    reply = await method(call.request, timeout=attempts.time_left, metadata=self._target.metadata)
                    return call.read(reply)
                except grpc.aio.AioRpcError as error:
                    connection.retired |= error.code() in BROKEN
                    pause = attempts.failed(error.code(), error.details())
            await asyncio.sleep(pause)
