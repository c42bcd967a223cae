"""Turn taking for LiveKit Agents: a base class for agents. Needs the extra `livekit`."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from time import monotonic
from typing import Any, Unpack

from livekit import rtc
from livekit.agents import (
    Agent,
    AgentSession,
    AgentStateChangedEvent,
    ModelSettings,
    StopResponse,
    UserStateChangedEvent,
    llm,
    stt,
)
from livekit.agents.types import TimedString
from livekit.agents.voice.io import AudioOutput, PlaybackFinishedEvent

from midas import Turn
from midas_client.connections import ADDRESS
from midas_client.floor import Floor, Options, Pace
from midas_client.link import Service

_FINAL = stt.SpeechEventType.FINAL_TRANSCRIPT
_TRANSCRIPTS = (stt.SpeechEventType.INTERIM_TRANSCRIPT, stt.SpeechEventType.PREFLIGHT_TRANSCRIPT, _FINAL)


class Midas:
    """One call, shared by its agents. `service` is a server's address, an `AsyncClient` or an `AsyncTagger`."""

    def __init__(self, service: str | Service = ADDRESS, **options: Unpack[Options]) -> None:
        self._floor = Floor(service, **options)
        self._floor.on_long_overlap = self._guard
        self._playback = _Playback(self._floor)
        self._session: AgentSession[Any] | None = None
        self._own_min_words: int | None = None
        self._unfinished = ""
        self._closing: asyncio.Task[None] | None = None

    @property
    def turn(self) -> Turn | None:
        """The turn that the agent is answering, or None if it could not be tagged."""
        return self._floor.turn

    async def aclose(self) -> None:
        """Wait until the conversation is stored. Closing the agent session starts this."""
        await self._close()

    def _close(self, _: object = None) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._floor.close())
        return self._closing

    def _join(self, session: AgentSession[Any]) -> None:
        self._playback.watch(session.output.audio if session.output.audio_enabled else None)
        if self._session is None:
            self._session = session
            self._floor.link.open()
            session.on("agent_state_changed", self._on_agent_state)
            session.on("user_state_changed", self._on_user_state)
            session.on("close", self._close)

    def _on_agent_state(self, event: AgentStateChangedEvent) -> None:
        self._playback.run(event.new_state == "speaking")
        self._guard()

    def _on_user_state(self, event: UserStateChangedEvent) -> None:
        self._floor.voice(event.new_state == "speaking")
        self._guard()

    def _guard(self) -> None:
        """With `min_words`, LiveKit stops only for words, and it is not given those of a back-channel."""
        assert self._session
        interruption = self._session.options.interruption
        if self._floor.guarded and self._own_min_words is None:
            self._own_min_words = interruption["min_words"]
            interruption["min_words"] = max(1, self._own_min_words)
        elif not self._floor.guarded and self._own_min_words is not None:
            interruption["min_words"], self._own_min_words = self._own_min_words, None

    async def _passes(self, event: stt.SpeechEvent) -> bool:
        if event.type not in _TRANSCRIPTS or not event.alternatives:
            return True
        self._playback.report()
        passes = await self._floor.hear(event.alternatives[0].text, event.type == _FINAL)
        self._guard()
        return passes

    async def _complete(self, message: llm.ChatMessage, wait: bool) -> None:
        text = f"{self._unfinished} {message.text_content or ''}".strip()
        if wait and not await self._floor.pause_is_final():
            self._unfinished = text  # the new words will complete a turn of their own, which takes these in
            raise StopResponse
        if self._unfinished:
            message.content, self._unfinished = [text], ""
        await self._floor.end_turn(text)


class MidasAgent(Agent):
    """An `Agent` that takes turns by what the user's words do. An override of these methods must call them."""

    def __init__(self, midas: Midas, **options: Any) -> None:
        super().__init__(**options)
        self.midas = midas

    async def stt_node(
        self, audio: AsyncIterable[rtc.AudioFrame], model_settings: ModelSettings
    ) -> AsyncIterator[stt.SpeechEvent]:
        self.midas._join(self.session)
        async for event in Agent.default.stt_node(self, audio, model_settings):
            if await self.midas._passes(event):
                yield event

    def transcription_node(
        self, text: AsyncIterable[str | TimedString], model_settings: ModelSettings
    ) -> AsyncIterator[str | TimedString]:
        self.midas._join(self.session)
        return self.midas._playback.follow(text)

    async def on_user_turn_completed(self, turn_ctx: llm.ChatContext, new_message: llm.ChatMessage) -> None:
        """Waits if the user has not finished, then sets `self.midas.turn`. If they go on, it raises `StopResponse`."""
        await self.midas._complete(new_message, wait=self.session.turn_detection != "manual")


class _Playback:
    """How much of the agent's text has been heard. The text runs far ahead of the audio."""

    def __init__(self, floor: Floor) -> None:
        self._floor = floor
        self._pace = Pace()
        self._pieces: list[str] = []
        self._audible = False
        self._played = 0.0
        self._running_since: float | None = None

    def watch(self, audio: AudioOutput | None) -> None:
        """Called for each speech, since the output can be replaced. Listening twice adds nothing."""
        self._audible = audio is not None
        if audio:
            audio.on("playback_started", self._on_started)
            audio.on("playback_finished", self._on_finished)

    async def follow(self, text: AsyncIterable[str]) -> AsyncIterator[str]:
        pieces = self._pieces = []
        async for piece in text:
            pieces.append(piece)
            yield piece
        if not self._audible:
            self._on_finished(PlaybackFinishedEvent(playback_position=0, interrupted=False))

    def run(self, running: bool) -> None:
        """LiveKit pauses the audio for what may be a false interruption, and may resume it."""
        if self._floor.bot_is_speaking:
            self._played, self._running_since = self._seconds(), monotonic() if running else None

    def report(self) -> None:
        if self._floor.bot_is_speaking:
            self._floor.bot_speaking(self._heard(self._seconds()))

    def _on_started(self, _: object) -> None:
        self._played, self._running_since = 0.0, monotonic()
        self._floor.bot_speaking("")

    def _on_finished(self, event: PlaybackFinishedEvent) -> None:
        if event.interrupted:
            heard = event.synchronized_transcript
            heard = self._heard(event.playback_position) if heard is None else heard
        else:
            heard = "".join(self._pieces)
            if event.playback_position:
                self._pace.learn(heard, event.playback_position)
        self._floor.bot_stopped(heard)
        self._pieces = []

    def _seconds(self) -> float:
        return self._played + (0 if self._running_since is None else monotonic() - self._running_since)

    def _heard(self, seconds: float) -> str:
        starts = [getattr(piece, "start_time", None) for piece in self._pieces]
        if not any(isinstance(start, float) for start in starts):
            return self._pace.heard("".join(self._pieces), seconds)
        later = (index for index, start in enumerate(starts) if isinstance(start, float) and start > seconds)
        return "".join(self._pieces[: next(later, None)])
