"""The SDK's `Client` with no server behind it. It runs an `AsyncTagger` on a thread, so any thread may call it."""

import asyncio
import atexit
import logging
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from midas import ClosedError, Turn, checks
from midas.calls import Mode
from midas.conversation import Conversation
from midas.session import OnProvisional
from midas_server.async_tagger import AsyncTagger, AsyncTaggerSession, Folders
from midas_server.conversations import Tagged
from midas_server.limits import SESSION_TTL, Limits
from midas_server.model.backends import Device

log = logging.getLogger("midas")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _blocking(
    method: Callable[Concatenate[Any, Arguments], Awaitable[Result]],
) -> Callable[Concatenate[Any, Arguments], Result]:
    """The twin's method, with its signature, as a call that waits."""

    @wraps(method)
    def call(self: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result: Result = self._call(lambda twin: method(twin, *args, **kwargs))
        return result

    return call


class TaggerSession:
    """One conversation. `on_provisional` runs on the caller's thread, before `interim` or `commit` returns."""

    def __init__(self, tagger: "Tagger", twin: AsyncTaggerSession, on_provisional: OnProvisional | None) -> None:
        self.id, self.resumed, self.on_provisional = twin.id, twin.resumed, on_provisional
        self._tagger, self._twin = tagger, twin
        self._lock = threading.RLock()

    bot = _blocking(AsyncTaggerSession.bot)
    bot_speaking = _blocking(AsyncTaggerSession.bot_speaking)
    bot_stopped = _blocking(AsyncTaggerSession.bot_stopped)
    interim = _blocking(AsyncTaggerSession.interim)
    commit = _blocking(AsyncTaggerSession.commit)
    discard_turn = _blocking(AsyncTaggerSession.discard_turn)
    end_turn = _blocking(AsyncTaggerSession.end_turn)
    user = _blocking(AsyncTaggerSession.user)

    @property
    def last_event(self) -> int:
        """The number of the latest event, which is the `event` of the result that answers it."""
        return self._twin.last_event

    def close(self) -> None:
        """Discard an un-ended turn. The session lives on in the tagger."""
        with suppress(ClosedError):
            self._call(AsyncTaggerSession.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: Callable[[AsyncTaggerSession], Awaitable[Result]]) -> Result | None:
        provisionals: list[Turn] = []

        async def settled(_: AsyncTagger) -> Result | None:
            self._twin.on_provisional = provisionals.append if callback else None
            result = await call(self._twin)
            if result is not None:
                return result
            await self._twin.settled()
            return None

        with self._lock:
            callback = self.on_provisional
            result = self._tagger._call(settled)
        if callback and result is None:
            for provisional in provisionals:
                try:
                    callback(provisional)
                except Exception:
                    log.exception("on_provisional raised; the session goes on")
        return result


class Tagger:
    """Tags in this process. `model` is a model folder, or several; the shipped model is always there too."""

    def __init__(
        self,
        model: Folders = None,
        device: Device = "auto",
        *,
        threads: int = 1,
        session_ttl: float = SESSION_TTL,
        limits: Limits | None = None,
    ) -> None:
        self._twin = AsyncTagger(model, device, threads=threads, session_ttl=session_ttl, limits=limits)
        self._loop, closing = asyncio.new_event_loop(), asyncio.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(
            target=_run, args=(self._loop, self._twin, closing), name="midas-tagger", daemon=True
        )
        self._thread.start()
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, closing.set)
        self._stop.atexit = False
        atexit.register(_finish, self._stop, self._thread)

    tag_turn = _blocking(AsyncTagger.tag_turn)
    vectors = _blocking(AsyncTagger.vectors)
    vectors_in_context = _blocking(AsyncTagger.vectors_in_context)
    describe = _blocking(AsyncTagger.describe)
    get_session = _blocking(AsyncTagger.get_session)
    delete_session = _blocking(AsyncTagger.delete_session)

    def session(
        self,
        id: str | None = None,
        mode: Mode = "either",
        on_provisional: OnProvisional | None = None,
        model: str | None = None,
        all_scores: bool = False,
    ) -> TaggerSession:
        """Open a session. Without an id, it gets a new one."""
        checks.callback(on_provisional)
        twin = self._call(lambda tagger: tagger.session(id, mode, None, model, all_scores))
        return TaggerSession(self, twin, on_provisional)

    def tag(
        self, conversations: Iterable[Conversation], *, model: str | None = None, all_scores: bool = False
    ) -> list[Tagged]:
        """For each conversation, a result per turn: None where the model does not tag the speaker."""
        # A generator is the caller's code, and may block or call this tagger.
        listed = list(conversations) if isinstance(conversations, Iterator) else conversations
        return self._call(lambda tagger: tagger.tag(listed, model=model, all_scores=all_scores))

    def close(self) -> None:
        """End every session and stop the threads."""
        with self._lock:
            _finish(self._stop, self._thread)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: Callable[[AsyncTagger], Awaitable[Result]]) -> Result:
        async def run() -> Result:
            return await call(self._twin)

        with self._lock:
            if not self._stop.alive:
                raise ClosedError("the tagger is closed: make a new one")
            running = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return running.result()
        except CancelledError:
            raise ClosedError("the tagger was closed during the call") from None
        finally:
            running.cancel()


def _run(loop: asyncio.AbstractEventLoop, twin: AsyncTagger, closing: asyncio.Event) -> None:
    async def until_closed() -> None:
        async with twin:
            await closing.wait()

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(until_closed())


def _finish(stop: Callable[[], object], thread: threading.Thread) -> None:
    """A thread that is still inside the model when Python exits would abort the process."""
    stop()
    thread.join()
