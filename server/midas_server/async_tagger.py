"""The SDK's `AsyncClient` with no server behind it: the same sessions, in this process."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from midas import ClosedError, Description, InvalidInputError, MidasError, SessionInfo, Turn, Words, checks, wire
from midas.admission import Admission
from midas.calls import EventWriter, Mode, opening, turn_request
from midas.conversation import Conversation, each_checked, utterances
from midas.session import DONE, Done, OnProvisional
from midas.v1 import dialog_acts_pb2 as pb
from midas_server import whole
from midas_server.conversations import Tagged
from midas_server.limits import SESSION_TTL, Limits
from midas_server.live import LiveSession
from midas_server.model.backends import Device
from midas_server.model.vocabulary import Floats
from midas_server.models import Models
from midas_server.sessions import Sessions
from midas_server.stores.memory import MemoryStore

log = logging.getLogger("midas")

Folders = Path | str | Sequence[Path | str] | None


class AsyncTaggerSession(EventWriter[Done]):
    """One conversation, to be called from its event loop. Awaiting it, or entering it, waits until it is open."""

    def __init__(self, sessions: Sessions, opening: pb.OpenSession, on_provisional: OnProvisional | None) -> None:
        self.id, self.resumed, self.on_provisional = opening.session_id, False, on_provisional
        self.last_event = 0
        """The number of the latest event, which is the `event` of the result that answers it."""
        self._sessions = sessions
        self._admission = Admission()
        self._admission.adopt(sessions.description, opening.model)
        self._live: LiveSession | None = None
        self._early: list[pb.Event] = []
        self._error: MidasError | None = None
        self._finals: deque[asyncio.Future[Turn | MidasError]] = deque()
        self._last_final: asyncio.Future[Turn | MidasError] | None = None
        self._callbacks: set[asyncio.Task[object]] = set()
        self._opening = asyncio.create_task(self._open(opening))

    def discard_turn(self) -> Done:
        """Drop the open turn's words."""
        return self._send(pb.Event(discard_turn=pb.DiscardTurn()))

    async def end_turn(self, *, sensitive: bool = False) -> Turn:
        """Commit the tail, end the turn and return its final result. With no event since, it repeats the last one."""
        self._check_usable()
        repeat = self._last_final
        if not (final := repeat):
            self._finals.append(final := asyncio.Future())
            self._send(pb.Event(end_turn=pb.EndTurn(sensitive=bool(sensitive))))
            self._last_final = final
        if isinstance(outcome := await asyncio.shield(final), MidasError):
            raise outcome
        return replace(outcome, duplicate=True) if repeat else outcome

    async def user(
        self, words: Words, *, over_bot: bool | None = None, speaker: str | None = None, sensitive: bool = False
    ) -> Turn:
        """`commit`, then `end_turn`."""
        self.commit(words, over_bot=over_bot, speaker=speaker)
        return await self.end_turn(sensitive=sensitive)

    async def settled(self) -> None:
        """Wait until the events so far are applied and, if `on_provisional` is set, their result has gone to it."""
        while (live := self._live) and not live.error:
            await asyncio.sleep(0)  # the session goes on in the loop's next round
            if live.awaited:
                await asyncio.wait([live.awaited])
            elif not live.backlog:
                if self.on_provisional and live.provisional:
                    await asyncio.wait([live.provisional])
                return

    async def close(self) -> None:
        """Discard an un-ended turn. The session lives on in the tagger."""
        await self._opening
        if self._live and not self._error:
            self.discard_turn()
            await self.settled()
            self._error = ClosedError("the session is closed: session(id) opens it again")
            self._sessions.release(self._live)
            self._live = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await asyncio.shield(self._opening)
        self._check_usable()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _open(self, opening: pb.OpenSession) -> None:
        try:
            live, opened = await self._sessions.open("", opening)
        except MidasError as error:
            self._fail(error)
            return
        self._live, self.resumed, live.on_change = live, opened.resumed, self._deliver
        live.send(self._early)

    def _check_usable(self) -> None:
        if self._error:
            raise type(self._error)(*self._error.args)

    def _send(self, event: pb.Event) -> Done:
        self._check_usable()
        self._admission.admit(event)
        event.seq = self.last_event + 1
        if self._live:
            self._live.send_or_raise(event)
        else:
            self._early.append(event)
        self.last_event, self._last_final = event.seq, None
        return DONE

    def _deliver(self) -> None:
        while self._live and (response := self._live.take()):
            if response.result.final:
                self._finals.popleft().set_result(wire.read_turn(response.result))
            elif response.HasField("result") and self.on_provisional:
                try:
                    if inspect.iscoroutine(outcome := self.on_provisional(wire.read_turn(response.result))):
                        self._callbacks.add(task := asyncio.create_task(outcome))
                        task.add_done_callback(self._callbacks.discard)
                except Exception:
                    log.exception("on_provisional raised; the session goes on")
        if self._live and self._live.error:
            self._fail(self._live.error)

    def _fail(self, error: MidasError) -> None:
        self._error = error
        while self._finals:
            self._finals.popleft().set_result(error)


class AsyncTagger:
    """Tags on a thread of its own, in batches across sessions. It belongs to the event loop that first uses it.

    `model` is a model folder, or several; the first is the default, and the shipped model is always there.
    """

    def __init__(
        self,
        model: Folders = None,
        device: Device = "auto",
        *,
        threads: int = 1,
        session_ttl: float = SESSION_TTL,
        limits: Limits | None = None,
    ) -> None:
        self._models = Models([model] if isinstance(model, Path | str) else model or (), device, threads)
        self._limits = limits or Limits()
        self._store = MemoryStore(session_ttl, self._limits)
        self._started: Sessions | None = None
        self._closed = False

    def session(
        self,
        id: str | None = None,
        mode: Mode = "either",
        on_provisional: OnProvisional | None = None,
        model: str | None = None,
        all_scores: bool = False,
    ) -> AsyncTaggerSession:
        """A session, which takes events at once. Use it with `async with`, or `await` it, to learn how it opened."""
        request = opening(id, mode, model, all_scores)
        return AsyncTaggerSession(self._sessions, request, checks.callback(on_provisional))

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
        request = turn_request(session_id, words, bot, turn_id, over_bot, sensitive, speaker, model, all_scores)
        return wire.read_turn(await self._sessions.tag_turn("", request))

    async def tag(
        self, conversations: Iterable[Conversation], *, model: str | None = None, all_scores: bool = False
    ) -> list[Tagged]:
        """For each conversation, a result per turn: None where the model does not tag the speaker."""
        checked = list(each_checked(conversations))
        return await self._sessions.tag("", checked, checks.name("model", model), all_scores)

    async def vectors(self, texts: Iterable[str], *, model: str | None = None) -> Floats:
        """A row for each utterance, read alone."""
        if isinstance(texts, str):
            raise InvalidInputError('vectors() takes a list of texts, such as ["yes"]')
        steps = whole.vectors(self._models.named(model or ""), [checks.text("a text", each) for each in texts])
        return await self._sessions.engine.run(steps)

    async def vectors_in_context(self, conversation: Conversation, *, model: str | None = None) -> Floats:
        """A row for each turn, or for each of its `segments`: as read after what came before, then before the rest.

        For a MIDAS model, whose own context is short, they come from the shipped pretrained context layers.
        """
        chosen = self._models.named(model or "")
        chosen = chosen if chosen.windowed else self._models.starting_point
        return await self._sessions.engine.run(whole.vectors_in_context(chosen, utterances(conversation)))

    async def describe(self) -> Description:
        """The models, labels, limits and device."""
        return deepcopy(self._sessions.description)

    async def get_session(self, id: str) -> SessionInfo:
        """What is kept of a session."""
        return await self._sessions.get("", checks.session_id(id))

    async def delete_session(self, id: str) -> bool:
        """Remove a session, and say whether there was one."""
        return await self._sessions.delete("", checks.session_id(id))

    async def close(self) -> None:
        """End every session and stop the model's thread."""
        started, self._started, self._closed = self._started, None, True
        if started:
            await started.close(_closed())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _sessions(self) -> Sessions:
        if self._closed:
            raise _closed()
        self._started = self._started or Sessions(self._models, self._store, self._limits)
        return self._started


def _closed() -> ClosedError:
    return ClosedError("the tagger is closed: make a new one")
