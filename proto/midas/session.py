"""What a session can be told, whether a server or this process holds it."""

from collections.abc import Callable, Generator
from typing import Any, Protocol

from midas.hypotheses import Words
from midas.results import Turn

OnProvisional = Callable[[Turn], object]


class Done:
    """An awaitable that has already finished. Awaiting it does nothing, and so does ignoring it."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


DONE = Done()


class Events(Protocol):
    """The calls that take effect at once. An asyncio session returns `DONE` from them, so `await` is optional."""

    id: str
    resumed: bool
    on_provisional: OnProvisional | None
    """Called with each provisional result. It may be set at any time."""

    def bot(self, text: str) -> object:
        """The bot said this, and was heard whole. SSML tags are not words."""

    def bot_speaking(self, heard_so_far: str) -> object:
        """The bot is speaking, and this much of its utterance has been heard."""

    def bot_stopped(self, heard: str | None = None) -> object:
        """The bot fell silent. `heard` corrects how much was heard."""

    def interim(self, words: Words, over_bot: bool | None = None) -> object:
        """Replace the turn's tail."""

    def commit(self, words: Words, id: str | None = None, over_bot: bool | None = None) -> object:
        """Add a fragment to the turn and clear the tail, or replace the fragment that has this `id`."""

    def discard_turn(self) -> object:
        """Drop the open turn's words."""


class Session(Events, Protocol):
    def end_turn(self) -> Turn:
        """Commit the tail, end the turn and return its final result."""

    def user(self, words: Words) -> Turn:
        """`commit`, then `end_turn`."""


class AsyncSession(Events, Protocol):
    async def end_turn(self) -> Turn:
        """Commit the tail, end the turn and return its final result."""

    async def user(self, words: Words) -> Turn:
        """`commit`, then `end_turn`."""
