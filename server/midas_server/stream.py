"""One Converse call: requests go into a live session, and its responses come out."""

import asyncio
import time
from typing import TYPE_CHECKING

import grpc
from google.protobuf.message import DecodeError

from midas import DeadlineError, InvalidInputError, MidasError, UnavailableError
from midas.v1 import dialog_acts_pb2 as pb
from midas_server.live import LiveSession, Mark
from midas_server.sessions import Sessions
from midas_server.tracing import CallSpan

if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[pb.ConverseRequest, pb.ConverseResponse]

#: With this many events not yet applied, the stream is not read, and HTTP/2 holds the client back.
_BACKLOG = 4
#: Seconds that an ending stream gets to store its turns and send its last responses.
_LAST_WORDS = 5


class _FinishedError(MidasError):
    """The client has sent its last request, and all of it is applied."""


class Stream:
    def __init__(self, sessions: Sessions, context: "Context", tenant: str, span: CallSpan | None) -> None:
        self.tenant = tenant
        self._sessions, self._context, self._span = sessions, context, span
        self._session: LiveSession | None = None
        self._task = asyncio.current_task()
        self._news: asyncio.Future[None] | None = None
        self._room: asyncio.Future[None] | None = None
        self._heard_at = self._paid_until = time.monotonic()
        self._ended_at: float | None = None
        self._moving = False

    async def run(self) -> None:
        """Returns when the client has finished and all is stored. Otherwise it raises the call's status."""
        first = await self._first_request()
        if first is None:
            return
        if not first.open.owner_token:  # a reconnect is a call that was admitted
            self._sessions.overload.admit()
        session, opened = await self._sessions.open(self.tenant, first.open)
        self._session, session.on_change = session, self._changed
        session.respond(pb.ConverseResponse(opened=opened))
        if self._moving:
            self.go_away()
        first.ClearField("open")
        reader = asyncio.create_task(self._read(session, first))
        del first, opened  # each holds a checkpoint
        try:
            await self._write(session)
            stored = True
            if session.unstored or session.flushes > session.flushed:
                stored = await self._sessions.writer.store([session])
                await self._write(session)
            if session.error and not isinstance(session.error, _FinishedError):
                raise session.error
            if not stored:
                raise UnavailableError("the session store can't be reached, so the last events are not stored yet")
        finally:
            reader.cancel()
            self._sessions.release(session)

    def go_away(self) -> None:
        self._moving = True
        if self._session:
            self._session.respond(pb.ConverseResponse(go_away=pb.GoAway()))

    def end(self, error: MidasError) -> None:
        self._ended_at = self._ended_at or time.monotonic()
        if self._session:
            self._session.end(error)

    def check(self, now: float) -> None:
        """End an idle stream. One that then stays, because its client does not read, is cancelled."""
        limit = self._sessions.limits.idle_seconds
        if self._ended_at is None:
            if now - self._heard_at > limit:
                self.end(_idle(limit))
        elif now - self._ended_at > _LAST_WORDS and self._task:
            self._task.cancel()

    async def _first_request(self) -> pb.ConverseRequest | None:
        limit = self._sessions.limits.idle_seconds
        try:
            async with asyncio.timeout(limit):
                request = await self._context.read()
        except TimeoutError:
            raise _idle(limit) from None
        except DecodeError:
            raise _unreadable() from None
        if not isinstance(request, pb.ConverseRequest):
            return None
        if not request.HasField("open"):
            raise InvalidInputError("the session is not open: the stream's first request must have `open`")
        return request

    async def _read(self, session: LiveSession, request: object) -> None:
        limits, loop = self._sessions.limits, asyncio.get_running_loop()
        try:
            while isinstance(request, pb.ConverseRequest):
                if request.HasField("open"):
                    raise InvalidInputError("the session is open already: only the first request may have `open`")
                count = len(request.events)
                limits.check("events_per_request", count)
                now = self._heard_at = time.monotonic()
                session.send([*request.events, Mark.FLUSH] if request.flush else request.events)
                request = None
                # A second's worth may come at once.
                self._paid_until = max(self._paid_until, now - 1) + (count or 1) / limits.events_per_second
                if self._paid_until > now:
                    await asyncio.sleep(self._paid_until - now)
                if session.backlog >= _BACKLOG:
                    self._room = loop.create_future()
                    await self._room
                request = await self._context.read()
        except MidasError as error:
            session.send([error])
        except Exception:  # protobuf could not parse it, or the call is already over
            session.send([_unreadable()])
        else:
            # A cancelled call looks the same, so this must never end the open turn.
            session.send([_FinishedError()])

    async def _write(self, session: LiveSession) -> None:
        """Until the session has ended and nothing is left to send."""
        loop, context, span = asyncio.get_running_loop(), self._context, self._span
        while True:
            while response := session.take():
                if span and response.result.final:
                    span.turn(response.result, time.time_ns() - int((time.monotonic() - self._heard_at) * 1e9))
                await context.write(response)
            if session.error:
                return
            self._news = loop.create_future()
            await self._news

    def _changed(self) -> None:
        if session := self._session:
            if self._news and session.has_news and not self._news.done():
                self._news.set_result(None)
            if self._room and session.backlog < _BACKLOG and not self._room.done():
                self._room.set_result(None)


def _unreadable() -> InvalidInputError:
    return InvalidInputError("a request is not a valid ConverseRequest")


def _idle(limit: int) -> DeadlineError:
    return DeadlineError(f"the stream was idle past the limit idle_seconds ({limit}): reconnect")
