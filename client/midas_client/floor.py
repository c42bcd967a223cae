"""Who has the floor in a live call. These are the decisions that the Pipecat and LiveKit integrations share."""

import asyncio
from collections.abc import Callable
from typing import TypedDict

from midas import Act, InvalidInputError, Turn
from midas.session import OnProvisional
from midas_client.link import Link, Service

#: Seconds of speech over the bot, with no words from the recogniser, that are too long for a back-channel.
LONG_OVERLAP = 2.0


class Options(TypedDict, total=False):
    """The keyword arguments of `Floor`."""

    session_id: str | None
    timeout: float
    max_pause: float
    max_hold: float
    on_provisional: OnProvisional | None


class Floor:
    def __init__(
        self,
        service: str | Service,
        *,
        session_id: str | None = None,
        timeout: float = 0.3,
        max_pause: float = 2.0,
        max_hold: float = 6.0,
        on_provisional: OnProvisional | None = None,
    ) -> None:
        if not all(0 <= seconds < float("inf") for seconds in (timeout, max_pause, max_hold)):
            raise InvalidInputError("timeout, max_pause and max_hold are seconds: finite, and not negative")
        self.link = Link(service, session_id, timeout, on_provisional)
        self.turn: Turn | None = None
        """The user's latest turn, back-channels aside. None if it could not be tagged, or the next has begun."""
        self.taken = False
        """The user has the floor, until `end_turn`."""
        self.on_long_overlap: Callable[[], object] = lambda: None
        self._max_pause, self._max_hold = max_pause, max_hold
        self._bot: str | None = None
        self._fragments: list[str] = []
        self._tail = ""
        self._voice = self._outtalked = False
        self._overlap: asyncio.TimerHandle | None = None
        self._more_words = asyncio.Event()

    @property
    def bot_is_speaking(self) -> bool:
        return self._bot is not None

    @property
    def guarded(self) -> bool:
        """Whether the bot should talk on through the sound of a voice, until the words say otherwise."""
        return self.bot_is_speaking and self.link.available and not (self.taken or self._outtalked)

    def bot_speaking(self, heard_so_far: str) -> None:
        if heard_so_far != self._bot:
            self._bot = heard_so_far
            self.link.send(lambda session: session.bot_speaking(heard_so_far))

    def bot_stopped(self, heard: str) -> None:
        self._bot = None
        self.link.send(lambda session: session.bot_stopped(heard))

    def voice(self, speaking: bool) -> None:
        """Voice activity began or ended."""
        self._voice, self._outtalked = speaking, False
        self._stop_timing_overlap()
        if speaking and self.guarded:
            self._overlap = asyncio.get_running_loop().call_later(LONG_OVERLAP, self._outtalk)

    async def hear(self, text: str, final: bool) -> bool:
        """Whether the framework should get these words. It should not get a back-channel."""
        text = text.strip()
        if not text and not self._tail:
            return self.taken or not self.guarded
        may_be_aside = not self.taken and (self.guarded or bool(self._tail))
        self.link.words(text, final)
        if final or text != self._tail:
            self._more_words.set()
        self._tail = "" if final else text
        if may_be_aside and (not text or _is_back_channel(await self.link.provisional())):
            self._stop_timing_overlap()
            if final:
                await self.link.end_turn()
            return False
        self.taken, self.turn = bool(text or self._fragments), None  # a recogniser can take its words back
        if final and text:
            self._fragments.append(text)
        return True

    async def pause_is_final(self) -> bool:
        """Wait while the user seems not to have finished, up to a limit. False as soon as they commit more words."""
        fragments = len(self._fragments)
        patience = self._patience(await self.link.provisional())
        extended = False
        while patience and len(self._fragments) == fragments:
            self._more_words.clear()
            try:
                await asyncio.wait_for(self._more_words.wait(), patience)
            except TimeoutError:
                if extended or not self._voice:
                    break
                extended = True  # only once: it may be noise
        return len(self._fragments) == fragments

    async def end_turn(self, text: str | None = None) -> Turn | None:
        """`text` is the framework's transcript, which wins if it has dropped some words or has others."""
        if text is not None and (self._tail or text.split() != " ".join(self._fragments).split()):
            self.link.discard()
            self.link.words(text, final=True)
        self.taken, self._fragments, self._tail, self.turn = False, [], "", None
        self.turn = await self.link.end_turn()
        return self.turn

    async def close(self) -> None:
        self._stop_timing_overlap()
        await self.link.close()

    def _patience(self, turn: Turn | None) -> float:
        if not (turn and turn.signals) or turn.signals.finished >= 0.5:
            return 0
        return self._max_hold if Act.HOLD in turn.acts else self._max_pause

    def _outtalk(self) -> None:
        if self.guarded:
            self._outtalked = True
            self.on_long_overlap()

    def _stop_timing_overlap(self) -> None:
        if self._overlap:
            self._overlap.cancel()


def _is_back_channel(turn: Turn | None) -> bool:
    if turn and not turn.segments:
        return True  # only punctuation
    return bool(turn and turn.over_bot and turn.signals and turn.signals.interrupts < 0.5)


class Pace:
    """How fast the bot's voice speaks, for a synthesiser that gives no word times. It learns as the call goes."""

    def __init__(self) -> None:
        self._characters, self._seconds = 15.0, 1.0

    def learn(self, text: str, seconds: float) -> None:
        self._characters += len(text)
        self._seconds += seconds

    def heard(self, text: str, seconds: float) -> str:
        """The words of `text` that have begun after this long."""
        end = text.find(" ", int(seconds * self._characters / self._seconds))
        return text if end < 0 else text[:end]
