"""A session for a live call: it never raises, and never waits longer than its timeout."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Protocol

from midas import AsyncSession, InvalidInputError, MidasError, Turn
from midas.session import OnProvisional
from midas_client.aio import AsyncClient
from midas_client.events import log


class LiveSession(AsyncSession, Protocol):
    @property
    def last_event(self) -> int: ...
    async def close(self) -> None: ...


class Service(Protocol):
    """An `AsyncClient` or an `AsyncTagger`."""

    def session(self, id: str | None = None) -> LiveSession: ...


class Link:
    """After a miss it hardly waits, but events still go out, and the first timely result ends the fallback."""

    def __init__(
        self, service: str | Service, session_id: str | None, timeout: float, on_provisional: OnProvisional | None
    ) -> None:
        if isinstance(service, str):
            service = AsyncClient(service, connections=1)
            self._own_client: AsyncClient | None = service
        elif hasattr(service, "__aenter__") and hasattr(service, "tag_turn"):
            self._own_client = None
        else:
            raise InvalidInputError(
                f"give an address, an AsyncClient or an AsyncTagger, not a {type(service).__name__}"
            )
        self.session_id = session_id
        self.available = True
        self._service, self._timeout, self._on_provisional = service, timeout, on_provisional
        self._session: LiveSession | None = None
        self._failure: MidasError | None = None
        self._incomplete = False
        self._asked: deque[tuple[int, float]] = deque(maxlen=64)
        self._latest: Turn | None = None
        self._answered = asyncio.Event()
        self._closing: set[asyncio.Task[None]] = set()

    def open(self) -> None:
        try:
            self._session = self._service.session(self.session_id)
        except MidasError as error:
            self._fail(error)
            return
        self.session_id, self._failure = self._session.id, None
        self._session.on_provisional = self._receive
        self.discard()  # any call makes it connect, in the background

    def send(self, call: Callable[[LiveSession], object]) -> bool:
        if not self._session or self._failure:
            return False
        try:
            call(self._session)
        except InvalidInputError as error:
            log.warning("an event was left out: %s", error)
            return False
        except MidasError as error:
            self._fail(error)
            return False
        return True

    def words(self, text: str, final: bool) -> None:
        self._latest = None
        self._answered.clear()
        self._incomplete |= not self.send(lambda session: session.commit(text) if final else session.interim(text))
        if self._session and not self._incomplete:
            self._asked.append((self._session.last_event, monotonic()))

    def discard(self) -> None:
        self.send(lambda session: session.discard_turn())
        self._turn_over()

    async def provisional(self) -> Turn | None:
        """The result for the turn's latest words."""
        if self._asked and self.available and not self._incomplete:
            try:
                async with asyncio.timeout(self._timeout):
                    await self._answered.wait()
            except TimeoutError:
                self._fall_back()
        return self._latest

    async def end_turn(self) -> Turn | None:
        if self._failure and self._failure.retryable:
            self._close_session()
            self.open()  # only between turns, so that no turn is tagged from half its words
        elif self._incomplete or self._failure or not self._session:
            self.discard()
        else:
            self._turn_over()
            try:
                async with asyncio.timeout(self._timeout if self.available else self._timeout / 10):
                    turn = await self._session.end_turn()
                self._pick_up()
                return turn
            except TimeoutError:
                self._fall_back()
            except InvalidInputError as error:
                log.warning("a turn was not tagged: %s", error)
            except MidasError as error:
                self._fail(error)
        return None

    async def close(self) -> None:
        self._close_session()
        if self._closing:
            # A server that is away must not hold up the end of the call.
            await asyncio.wait(self._closing, timeout=None if self.available else self._timeout)
        for task in self._closing:
            task.cancel()
        await asyncio.gather(*self._closing, return_exceptions=True)
        if self._own_client:
            with suppress(MidasError):
                await self._own_client.close()

    def _close_session(self) -> None:
        session, self._session = self._session, None
        if session:
            self._closing.add(task := asyncio.create_task(_close(session)))
            task.add_done_callback(self._closing.discard)

    def _turn_over(self) -> None:
        self._asked.clear()
        self._latest, self._incomplete = None, False
        self._answered.set()

    def _receive(self, turn: Turn) -> object:
        while self._asked and self._asked[0][0] <= turn.event:
            _, asked_at = self._asked.popleft()
            if monotonic() - asked_at < self._timeout:
                self._pick_up()
            if not self._asked and not self._incomplete:
                self._latest = turn
                self._answered.set()
        return self._on_provisional(turn) if self._on_provisional else None

    def _fail(self, error: MidasError) -> None:
        self._failure, self.available = error, False
        log.warning("the session failed, so the framework takes turns on its own: %s", error)

    def _fall_back(self) -> None:
        if self.available:
            log.warning("no result within %g s, so the framework takes turns on its own for now", self._timeout)
        self.available = False

    def _pick_up(self) -> None:
        if not self.available:
            log.info("turn signals are back")
        self.available = True


async def _close(session: LiveSession) -> None:
    try:
        await session.close()
    except MidasError as error:
        log.warning("the session was not fully stored: %s", error)
