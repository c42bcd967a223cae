"""The gRPC face of `Sessions`: who may call, how many at once, and errors as statuses."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import grpc

from midas import InvalidInputError, MidasError, UnavailableError, Utterance, wire
from midas import conversation as untagged
from midas.v1 import dialog_acts_pb2 as pb
from midas_server import metrics
from midas_server.auth import Authenticator
from midas_server.logs import internal_error
from midas_server.records import DamagedError
from midas_server.sessions import Sessions
from midas_server.stream import Stream
from midas_server.tracing import CallSpan, Tracer

if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[Any, Any]

NAME = "midas.v1.DialogActs"

log = logging.getLogger("midas")


class Service:
    def __init__(self, sessions: Sessions, authenticator: Authenticator, tracer: Tracer | None) -> None:
        self._sessions, self._authenticator, self._tracer = sessions, authenticator, tracer
        self._in_use: Counter[str] = Counter()
        self.streams: set[Stream] = set()
        self.draining = False

    async def idle(self) -> None:
        """Wait until no call is in progress."""
        while self._in_use.total():
            await asyncio.sleep(0.02)

    async def Converse(self, _: object, context: "Context") -> None:
        async with self._call("Converse", "streams", context) as (tenant, span):
            stream = Stream(self._sessions, context, tenant, span)
            self.streams.add(stream)
            try:
                await stream.run()
            finally:
                self.streams.remove(stream)

    async def TagTurn(self, request: pb.TagTurnRequest, context: "Context") -> pb.TagTurnResponse:
        async with self._call("TagTurn", "unary_calls", context) as (tenant, _):
            self._sessions.overload.admit()
            return pb.TagTurnResponse(result=await self._sessions.tag_turn(tenant, request))

    async def Tag(self, request: pb.TagRequest, context: "Context") -> pb.TagResponse:
        async with self._call("Tag", "tag_calls", context) as (tenant, _):
            limits = self._sessions.limits
            self._sessions.overload.admit()
            limits.check("tag_turns", len(request.conversations))
            limits.check("tag_turns", sum([len(each.turns) for each in request.conversations]))
            conversations = [list(map(_utterance, each.turns)) for each in request.conversations]
            tagged = await self._sessions.tag(tenant, conversations, request.model, request.all_scores)
            response = pb.TagResponse()
            for turns, results in zip(conversations, tagged, strict=True):
                spoken = [Utterance(turn.speaker, turn.text, each) for turn, each in zip(turns, results, strict=True)]
                wire.write_utterances(spoken, response.conversations.add().turns)
            return response

    async def GetSession(self, request: pb.GetSessionRequest, context: "Context") -> pb.GetSessionResponse:
        async with self._call("GetSession", "unary_calls", context) as (tenant, _):
            return wire.session_message(await self._sessions.get(tenant, request.session_id))

    async def DeleteSession(self, request: pb.DeleteSessionRequest, context: "Context") -> pb.DeleteSessionResponse:
        async with self._call("DeleteSession", "unary_calls", context) as (tenant, _):
            return pb.DeleteSessionResponse(existed=await self._sessions.delete(tenant, request.session_id))

    async def Describe(self, _: pb.DescribeRequest, context: "Context") -> pb.DescribeResponse:
        async with self._call("Describe", "unary_calls", context):
            return wire.description_message(self._sessions.description)

    @asynccontextmanager
    async def _call(self, method: str, limit: str, context: "Context") -> AsyncIterator[tuple[str, CallSpan | None]]:
        span = self._tracer.call(method, dict(context.invocation_metadata() or ())) if self._tracer else None
        status, details = grpc.StatusCode.OK, ""
        self._in_use[limit] += 1
        try:
            tenant = self._authenticator.tenant(context)
            if self.draining:
                raise UnavailableError("the server is shutting down: try another")
            self._sessions.limits.check_room(limit, self._in_use[limit] - 1)
            yield tenant, span
        except (asyncio.InvalidStateError, grpc.aio.InternalError):  # how a write to a dead call fails
            status = grpc.StatusCode.CANCELLED
        except Exception as error:
            shown = error if isinstance(error, MidasError) else internal_error(error)
            status = grpc.StatusCode.DATA_LOSS if isinstance(shown, DamagedError) else wire.status_of(shown)
            details = str(shown)
            metrics.ERRORS.labels(method, status.name).inc()
            log.debug("call refused", extra={"method": method, "status": status.name, "cause": details})
        finally:
            self._in_use[limit] -= 1
            if span:
                span.end(status.name)
        if details:
            await context.abort(status, details)


def _utterance(turn: pb.Utterance) -> untagged.Utterance:
    if not turn.segments:
        return untagged.Utterance(turn.speaker, turn.text, None, turn.over_bot)
    text = " ".join(turn.segments)
    if turn.text not in ("", text):
        raise InvalidInputError("a turn's segments, joined by one space, differ from its text: give only one of them")
    return untagged.Utterance(turn.speaker, text, tuple(turn.segments), turn.over_bot)
