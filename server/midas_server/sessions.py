"""Everything that a caller can ask for, with no transport round it. The server and `Tagger` both stand on this."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import cached_property, partial
from importlib.metadata import version

from midas import (
    ClosedError,
    Description,
    InvalidInputError,
    MidasError,
    SessionInfo,
    UnavailableError,
    Utterance,
    wire,
)
from midas import conversation as untagged
from midas.v1 import dialog_acts_pb2 as pb
from midas_server import metrics, records
from midas_server.conversations import Conversation, Tagged, tag_on
from midas_server.engine import Engine
from midas_server.history import SEGMENTS, History
from midas_server.limits import MESSAGE_BYTES, Limits
from midas_server.live import LiveSession
from midas_server.model.model import Job, Model
from midas_server.models import Models, tagged_speaker
from midas_server.overload import Overload
from midas_server.records import DamagedError, Record
from midas_server.stores import OWNER_BYTES, STAMP_BYTES, Store, Write, key_of, new_token
from midas_server.turns import Setting, TurnState
from midas_server.writer import Writer

#: How often a call starts again because someone else wrote the session first.
_ATTEMPTS = 50
#: Turns of a Tag call that are set going before live calls get the event loop.
_TAG_SLICE = 64


class Sessions:
    """Belongs to the event loop that made it. Tenants share no session and no cached work."""

    def __init__(
        self, models: Models, store: Store, limits: Limits, shared_cache: bool = True, delay: float = 0
    ) -> None:
        self.limits, self._models, self._store, self._shared_cache = limits, models, store, shared_cache
        self.engine = Engine(models.device)
        self.overload = Overload(delay)
        self.writer = Writer(store)
        # A session is here while its client has it open or the writer waits to store it.
        self._live: weakref.WeakValueDictionary[str, LiveSession] = weakref.WeakValueDictionary()
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def warm_up(self) -> None:
        """The libraries allocate on their first run, which no caller should wait for."""
        model = self._models.named("")
        job = Job((("hello there", 1.0),), model.context([]), scope=None)
        await self.engine.submit(model, job)

    def store_soon(self, session: LiveSession, now: bool = False) -> None:
        self.writer.store_soon(session, now)

    async def open(self, tenant: str, request: pb.OpenSession) -> tuple[LiveSession, pb.Opened]:
        if request.mode not in pb.OpenMode.values():
            raise InvalidInputError("the mode must be create, resume or either")
        self.limits.check("id_characters", len(request.client_id))
        model = self._models.named(request.model)
        checkpoint = records.read_checkpoint(request, self.limits)
        session_id = request.session_id or new_token()
        client_id = request.client_id or (checkpoint.claim.client_id if checkpoint else new_token())
        key, owner = self._key(tenant, session_id), new_token()
        async with self._alone_with(key):
            for _ in range(_ATTEMPTS):
                stamp, held = await self._held_for_opening(key, request, checkpoint)
                if held and request.owner_token and request.owner_token.encode() == (stamp or b"")[:OWNER_BYTES]:
                    client_id = held.claim.client_id
                # A client whose first Opened was lost has no token, but it is not new.
                returning = bool(request.owner_token) or (
                    held is not None and client_id in (held.claim.client_id, *held.claim.former_clients)
                )
                if returning:
                    record = records.retake(held, checkpoint, client_id)
                else:
                    record = records.take(held, session_id, client_id, request.mode)
                write = Write(key, owner, 0, record.encode(), stamp or b"")
                try:
                    if (landed := stamp is not None) and not await self._store.write(write):
                        continue
                except UnavailableError:
                    if record.claim.resumed and not returning:
                        raise
                    landed = False
                break
            else:
                raise _contended()
            self._displace(key, record)
            state = self._state(tenant, record.history, model, request.all_scores, owner)
            session = self._live[key] = LiveSession(self, model, state, key, record.claim, owner)
        if landed:
            session.stored = record.history
        else:
            self.store_soon(session)
        return session, pb.Opened(
            session_id=session_id,
            resumed=record.claim.resumed,
            owner_token=owner,
            turn=record.history.turn,
            applied_seq=record.history.seq,
            checkpoint=write.session,
        )

    def release(self, session: LiveSession) -> None:
        """Its client has gone. Ended turns are still stored, unless too many sessions already wait for the store."""
        session.on_change = lambda: None
        session.end(ClosedError("the session is closed: open it again"))
        if session.unstored and len(self.writer.waiting) < self.limits.streams:
            self.store_soon(session, now=True)
        elif session.unstored:
            self.writer.waiting.pop(session, None)
            session.lose(UnavailableError("the session could not be stored"))

    async def tag_turn(self, tenant: str, request: pb.TagTurnRequest) -> pb.Result:
        self.limits.check("id_characters", len(request.turn_id))
        model, key = self._models.named(request.model), self._key(tenant, request.session_id)
        events = _events(request)
        async with self._alone_with(key):
            for _ in range(_ATTEMPTS):
                stamp, held = await self._held(key)
                if held and request.turn_id and (turn := held.history.turn_with_id(request.turn_id)):
                    return held.history.repeat(turn, 0)
                claim, history = records.take(held, request.session_id, "")
                owner = new_token()
                state = self._state(tenant, history, model, request.all_scores, owner)
                with metrics.FINAL_SECONDS.time():
                    result = await self._run(state, model, events, request.turn_id)
                record = Record(claim, state.storable)
                if await self._store.write(Write(key, owner, 0, record.encode(), stamp)):
                    self._displace(key, record)
                    metrics.count_turn(result.acts)
                    result.seq = 0
                    return result
        raise _contended()

    async def tag(
        self, tenant: str, conversations: Sequence[Sequence[untagged.Utterance]], model_name: str, all_scores: bool
    ) -> list[Tagged]:
        model, checked = self._models.named(model_name), []
        for number, turns in enumerate(conversations, 1):
            try:
                for turn in turns:
                    self.limits.check("text_characters", len(turn.text))
                checked.append(Conversation(model, turns, all_scores, tenant if self._shared_cache else new_token()))
            except InvalidInputError as error:
                raise type(error)(f"conversation {number}: {error}") from None
        tagged: list[Tagged] = []
        while len(tagged) < len(checked):
            end, size = len(tagged), 0
            while end < len(checked) and size < _TAG_SLICE:
                end, size = end + 1, size + 1 + len(conversations[end])
            tagged += await tag_on(self.engine, model, checked[len(tagged) : end])
        return tagged

    async def get(self, tenant: str, session_id: str) -> SessionInfo:
        _, held = await self._held(self._key(tenant, session_id))
        if held is None or held.claim.deleted:
            raise records.not_found()
        history = [
            Utterance(each.speaker, each.result.text, wire.read_turn(each.result))
            if each.HasField("result")
            else Utterance(each.speaker, each.text)
            for each in (entry.utterance() for entry in held.history.entries)
        ]
        return SessionInfo(session_id, held.history.turn, history)

    async def delete(self, tenant: str, session_id: str) -> bool:
        key = self._key(tenant, session_id)
        async with self._alone_with(key):
            for _ in range(_ATTEMPTS):
                stamp, held = await self._held(key, unreadable_is_none=True)
                record = records.tombstone(held, session_id)
                if await self._store.write(Write(key, new_token(), 0, record.encode(), stamp, tombstone=True)):
                    self._displace(key, record)
                    return not held.claim.deleted if held else bool(stamp)
        raise _contended()

    @cached_property
    def description(self) -> Description:
        limits = asdict(self.limits) | {"history_segments": SEGMENTS, "message_bytes": MESSAGE_BYTES}
        limits["delay_ms"] = round(self.overload.delay * 1000)
        return Description(version("midas-dialog"), self._models.device, self._models.describe(), limits)

    async def close(self, error: MidasError) -> None:
        """End every session with this error, and store what it holds if the store answers."""
        sessions = list(self._live.values())
        for session in sessions:
            session.end(error)
        await self.writer.store([each for each in sessions if each.unstored])
        await self.writer.close()
        await self._store.close()
        self.engine.close()

    def _key(self, tenant: str, session_id: str) -> str:
        if not session_id:
            raise InvalidInputError("the session id is empty")
        self.limits.check("id_characters", len(session_id))
        return key_of(tenant, session_id)

    @asynccontextmanager
    async def _alone_with(self, key: str) -> AsyncIterator[None]:
        """Only saves retries: it is the store's stamp that keeps processes apart."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            yield

    async def _held(self, key: str, unreadable_is_none: bool = False) -> tuple[bytes, Record | None]:
        """The stored session and its stamp, with all that a stream of this process has answered."""
        if (local := self._live.get(key)) and local.unstored and not await self.writer.store([local]):
            raise UnavailableError("the session store can't be reached: try again soon")
        if (value := await self._store.read(key)) is None:
            return b"", None
        try:
            return value[:STAMP_BYTES], Record.decode(value[STAMP_BYTES:])
        except DamagedError:
            if unreadable_is_none:
                return value[:STAMP_BYTES], None
            raise

    async def _held_for_opening(
        self, key: str, request: pb.OpenSession, checkpoint: Record | None
    ) -> tuple[bytes | None, Record | None]:
        """No stamp means that the store is away, and that this stream can do without it."""
        try:
            return await self._held(key, unreadable_is_none=checkpoint is not None)
        except UnavailableError:
            is_new = not request.owner_token and (request.mode == pb.OPEN_MODE_CREATE or not request.session_id)
            if not (checkpoint or is_new):
                raise
            local = self._live.get(key)
            return None, local.record if local and local.owner else None

    def _displace(self, key: str, record: Record) -> None:
        if local := self._live.pop(key, None):
            local.lose(record.claim.lost())

    def _state(self, tenant: str, history: History, model: Model, all_scores: bool, own_scope: Hashable) -> TurnState:
        scope = tenant if self._shared_cache else None
        setting = Setting(model.context, partial(tagged_speaker, model), self.limits, all_scores, scope)
        return TurnState(history, setting, own_scope)

    async def _run(self, state: TurnState, model: Model, events: list[pb.Event], turn_id: str) -> pb.Result:
        for event in events:
            if isinstance(outcome := state.apply(event, None, turn_id), Job):
                outcome = state.apply(event, await self.engine.submit(model, outcome), turn_id)
        assert isinstance(outcome, pb.Result)
        return outcome


def _events(request: pb.TagTurnRequest) -> list[pb.Event]:
    over_bot = request.over_bot if request.HasField("over_bot") else None
    return [
        *([pb.Event(bot_said=pb.BotSaid(text=request.bot))] if request.HasField("bot") else []),
        pb.Event(commit=pb.Commit(alternatives=request.alternatives, over_bot=over_bot, speaker=request.speaker)),
        pb.Event(end_turn=pb.EndTurn(sensitive=request.sensitive)),
    ]


def _contended() -> UnavailableError:
    return UnavailableError("other calls keep changing this session: try again")
