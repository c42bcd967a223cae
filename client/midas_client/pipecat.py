"""Turn taking for Pipecat: two processors and the strategies that go with them. Needs the extra `pipecat`."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, Unpack

from pipecat.frames import frames
from pipecat.frames.frames import Frame
from pipecat.processors.frame_processor import FrameCallback, FrameDirection, FrameProcessor, FrameProcessorSetup
from pipecat.turns.user_start import BaseUserTurnStartStrategy
from pipecat.turns.user_stop import BaseUserTurnStopStrategy, UserTurnStoppedParams
from pipecat.turns.user_turn_strategies import UserTurnStrategies, default_user_turn_stop_strategies
from pipecat.utils.base_object import BaseObject
from pipecat.utils.string import TextPartForConcatenation, concatenate_aggregated_text

from midas import Turn
from midas_client.connections import ADDRESS
from midas_client.floor import Floor, Options, Pace
from midas_client.link import Service

_TRANSCRIPTS = (frames.InterimTranscriptionFrame, frames.TranscriptionFrame)
_VOICE_STARTS = (frames.VADUserStartedSpeakingFrame, frames.ProposedUserStartedSpeakingFrame)
_VOICE_STOPS = (frames.VADUserStoppedSpeakingFrame, frames.ProposedUserStoppedSpeakingFrame)


@dataclass
class MidasTurnFrame(frames.DataFrame):
    """The user's turn, tagged. It goes downstream just ahead of the context frame that asks the LLM for a reply."""

    turn: Turn = field(repr=False)


class Midas:
    """One call. `service` is a server's address, or an `AsyncClient` or `AsyncTagger` that many calls may share."""

    def __init__(self, service: str | Service = ADDRESS, **options: Unpack[Options]) -> None:
        self._floor = Floor(service, **options)
        self.user: FrameProcessor = _UserWords(self._floor)
        """Goes between the STT service and the user aggregator."""
        self.bot: FrameProcessor = _BotWords(self._floor)
        """Goes just after the transport's output."""

    @property
    def turn(self) -> Turn | None:
        """The turn that the bot is answering, or None if it could not be tagged."""
        return self._floor.turn

    def strategies(self, stop: BaseUserTurnStopStrategy | None = None) -> UserTurnStrategies:
        """`stop` finds the user's pauses, and by default is Pipecat's own choice."""
        pauses = [stop] if stop else default_user_turn_stop_strategies()
        return UserTurnStrategies(start=[_Start(self._floor)], stop=[_Stop(self._floor, each) for each in pauses])


class _UserWords(FrameProcessor):
    """Tags transcripts, and keeps back-channels from the aggregator."""

    def __init__(self, floor: Floor) -> None:
        super().__init__(name="MidasUser")
        self._floor = floor
        self._muted = False

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        self._floor.link.open()

    async def cleanup(self) -> None:
        await FrameProcessor.cleanup(self)
        await self._floor.close()

    async def queue_frame(
        self, frame: Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM, callback: FrameCallback | None = None
    ) -> None:
        if isinstance(frame, _TRANSCRIPTS):
            frame.interruptible = False  # or the interruption that a word causes would flush the words behind it
        await super().queue_frame(frame, direction, callback)

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.UserMuteStartedFrame | frames.UserMuteStoppedFrame):
            self._muted = isinstance(frame, frames.UserMuteStartedFrame)
        elif isinstance(frame, _TRANSCRIPTS) and direction is FrameDirection.DOWNSTREAM and not self._muted:
            final = isinstance(frame, frames.TranscriptionFrame)
            if not await self._floor.hear(frame.text, final):
                if final and frame.text.strip():
                    await self.push_frame(frames.UserBackchannelFrame(frame.text, frame.user_id, frame.timestamp))
                return
        await self.push_frame(frame, direction)


class _BotWords(FrameProcessor):
    """The output transport lets each frame go as it is played, so what passes here has been heard."""

    def __init__(self, floor: Floor) -> None:
        super().__init__(name="MidasBot", enable_direct_mode=True)  # a queue would let the stop overtake the words
        self._floor = floor
        self._pace = Pace()
        self._speaking = False
        self._heard: list[TextPartForConcatenation] = []
        self._finished: list[TextPartForConcatenation] = []
        self._context: str | None = None
        self._sentence = ""  # being played, by a service that reports it only afterwards
        self._seconds = 0.0

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if direction is FrameDirection.DOWNSTREAM:
            self._follow(frame)
        await self.push_frame(frame, direction)

    def _follow(self, frame: Frame) -> None:
        match frame:
            case frames.BotStartedSpeakingFrame():
                self._speaking, self._finished = True, []
            case frames.TTSAudioRawFrame() if self._sentence:
                self._seconds += frame.num_frames / frame.sample_rate
            case frames.TTSTextFrame() if self._finished and frame.context_id == self._context:
                self._finished.append(_part(frame))  # word times can run behind the audio
                self._floor.bot_stopped(concatenate_aggregated_text(self._finished))
            case frames.TTSTextFrame():
                if self._sentence and self._seconds:
                    self._pace.learn(frame.text, self._seconds)
                self._heard.append(_part(frame))
                self._context, self._finished, self._sentence = frame.context_id, [], ""
            case frames.AggregatedTextFrame(will_be_spoken=True, pts=None):
                self._sentence, self._seconds = frame.text, 0.0
            case frames.BotStoppedSpeakingFrame() | frames.InterruptionFrame():
                if self._speaking:
                    self._floor.bot_stopped(self._so_far())
                self._speaking, self._finished, self._heard, self._sentence = False, self._heard, [], ""
            case _:
                return
        if self._speaking:
            self._floor.bot_speaking(self._so_far())

    def _so_far(self) -> str:
        begun = self._pace.heard(self._sentence, self._seconds) if self._sentence and self._seconds else ""
        return concatenate_aggregated_text([*self._heard, TextPartForConcatenation(begun, False)])


def _part(frame: frames.TextFrame) -> TextPartForConcatenation:
    return TextPartForConcatenation(frame.text, frame.includes_inter_frame_spaces)


class _Start(BaseUserTurnStartStrategy):
    """Pipecat's default, a voice or a transcript, except that over the bot a voice alone is not enough."""

    def __init__(self, floor: Floor) -> None:
        super().__init__()
        self._floor = floor
        floor.on_long_overlap = lambda: self.create_task(self.report_user_turn_started())

    @property
    def resolves_proposed_turn_start_frames(self) -> bool:
        return True

    async def process_frame(self, frame: Frame) -> None:
        if isinstance(frame, _VOICE_STARTS + _VOICE_STOPS):
            self._floor.voice(isinstance(frame, _VOICE_STARTS))
        if isinstance(frame, _TRANSCRIPTS) or (isinstance(frame, _VOICE_STARTS) and not self._floor.guarded):
            await self.report_user_turn_started()


class _Stop(BaseUserTurnStopStrategy):
    """Passes on another strategy's decision, once the words look finished or the wait is up."""

    def __init__(self, floor: Floor, pauses: BaseUserTurnStopStrategy) -> None:
        super().__init__()
        self._floor, self._pauses = floor, pauses
        self._decision: UserTurnStoppedParams | None = None
        self._waiting: asyncio.Task[None] | None = None
        pauses.add_event_handler("on_user_turn_stopped", self._on_pause)

    @property
    def resolves_proposed_turn_stop_frames(self) -> bool:
        return self._pauses.resolves_proposed_turn_stop_frames

    @property
    def decision_scheduled(self) -> bool:
        return self._decision is not None or self._pauses.decision_scheduled

    def add_event_handler(self, event_name: str, handler: Any) -> None:
        BaseObject.add_event_handler(self._source(event_name), event_name, handler)

    def remove_event_handler(self, event_name: str, handler: Any) -> None:
        BaseObject.remove_event_handler(self._source(event_name), event_name, handler)

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        await self._pauses.setup(setup)

    async def cleanup(self) -> None:
        await self._withdraw()
        await self._pauses.cleanup()

    async def handle_user_turn_started(self) -> None:
        await self._withdraw()
        await self._pauses.handle_user_turn_started()

    async def handle_user_turn_stopped(self) -> None:
        decided = self._decision is not None
        await self._withdraw()
        await self._pauses.handle_user_turn_stopped()
        if not decided and self._floor.taken:  # Pipecat's own timeout ended it
            await self._tag()

    async def process_frame(self, frame: Frame) -> None:
        if isinstance(frame, _VOICE_STARTS):
            await self._withdraw()
        elif isinstance(frame, MidasTurnFrame):  # the aggregator has sent it on, so the context frame will follow it
            await self._report()
        await self._pauses.process_frame(frame)

    def _source(self, event_name: str) -> BaseUserTurnStopStrategy:
        return self if event_name == "on_user_turn_stopped" else self._pauses

    async def _on_pause(self, _: BaseUserTurnStopStrategy, decision: UserTurnStoppedParams) -> None:
        if self._decision is None:
            self._waiting = self.create_task(self._wait())
        self._decision = decision

    async def _wait(self) -> None:
        while not await self._floor.pause_is_final():
            pass
        self._waiting = None
        if not (self._floor.taken and await self._tag()):
            await self._report()

    async def _tag(self) -> bool:
        if turn := await self._floor.end_turn():
            frame = MidasTurnFrame(turn)
            frame.interruptible = False
            await self._pauses.push_frame(frame)
        return turn is not None

    async def _report(self) -> None:
        if decision := self._decision:
            await self.report_user_turn_stopped(
                enable_user_speaking_frames=decision.enable_user_speaking_frames,
                confirms_speculation=decision.confirms_speculation,
            )
            self._decision = None

    async def _withdraw(self) -> None:
        waiting, self._waiting, self._decision = self._waiting, None, None
        if waiting:
            await self.cancel_task(waiting)
