"""A real pipeline: Pipecat's aggregators, turn controller, TTS base class and output transport, with scripted parts."""

import asyncio
import signal
from contextlib import asynccontextmanager

import pytest
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.turns.user_mute import AlwaysUserMuteStrategy
from pipecat.turns.user_stop import (
    BaseUserTurnStopStrategy,
    ExternalUserTurnStopStrategy,
    SpeechTimeoutUserTurnStopStrategy,
)
from pipecat.workers.runner import WorkerRunner

from midas_client import floor
from midas_client.pipecat import Midas, MidasTurnFrame
from midas_server import AsyncTagger
from tests.client.live_calls import OPTIONS, PACE, PLANS, QUESTION, until
from tests.conftest import free_port


class Llm(FrameProcessor):
    """Records each request with the tagged turn that came ahead of it, and never answers."""

    def __init__(self):
        super().__init__()
        self.requests, self.seen, self._turn = [], [], None

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        self.seen.append(type(frame))
        if isinstance(frame, MidasTurnFrame):
            self._turn = frame.turn
        elif isinstance(frame, frames.LLMContextFrame):
            self.requests.append((frame.context.messages[-1]["content"], self._turn))
            self._turn = None
            return
        await self.push_frame(frame, direction)


class Tts(TTSService):
    def __init__(self):
        settings = TTSSettings(model=None, voice=None, language=None)
        super().__init__(push_start_frame=True, push_stop_frames=True, sample_rate=8000, settings=settings)

    async def run_tts(self, text, context_id):
        yield frames.TTSAudioRawFrame(b"\0\1" * (8000 * len(text) // PACE), 8000, 1, context_id=context_id)


class Playhead:
    """Audio plays only as far as the test says."""

    def __init__(self):
        self.position = self.limit = 0.0

    async def play(self, seconds):
        self.limit = self.position + seconds
        await until(lambda: self.position >= self.limit)

    def play_on(self):
        self.limit = float("inf")


class Speaker(BaseOutputTransport):
    def __init__(self):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_sample_rate=8000))
        self.head = Playhead()

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        await until(lambda: self.head.position < self.head.limit, 200)
        self.head.position += frame.num_frames / frame.sample_rate
        return True


class Call:
    def __init__(self, midas, stop, **params):
        self.midas, self.llm, self.speaker = midas, Llm(), Speaker()
        params = LLMUserAggregatorParams(user_turn_strategies=midas.strategies(stop), **params)
        user, assistant = LLMContextAggregatorPair(LLMContext(), user_params=params)
        pipeline = Pipeline([midas.user, user, self.llm, Tts(), self.speaker, midas.bot, assistant])
        self.worker = PipelineWorker(pipeline, cancel_on_idle_timeout=False, enable_rtvi=False)

    @property
    def interruptions(self):
        return self.llm.seen.count(frames.InterruptionFrame)

    async def send(self, frame, arrives_as=None):
        kind = arrives_as or type(frame)
        count = self.llm.seen.count(kind)
        await self.worker.queue_frame(frame)
        await until(lambda: self.llm.seen.count(kind) > count)

    async def bot(self, text, seconds=None):
        """Says all of `text`, or is still saying it after `seconds`."""
        self.speaker.head.limit = self.speaker.head.position
        stops = self.llm.seen.count(frames.BotStoppedSpeakingFrame)
        await self.worker.queue_frame(frames.TTSSpeakFrame(text))
        if seconds:
            await self.speaker.head.play(seconds)
        else:
            self.speaker.head.play_on()
            await until(lambda: self.llm.seen.count(frames.BotStoppedSpeakingFrame) > stops)

    async def user(self, text):
        await self.send(frames.VADUserStartedSpeakingFrame())
        await self.worker.queue_frame(frames.InterimTranscriptionFrame(text, "caller", ""))
        await self.worker.queue_frame(frames.TranscriptionFrame(text, "caller", "", finalized=True))
        await self.send(frames.VADUserStoppedSpeakingFrame(stop_secs=0.2))

    async def request(self, number=1):
        await until(lambda: len(self.llm.requests) >= number)
        return self.llm.requests[number - 1]


def short_pauses():
    return SpeechTimeoutUserTurnStopStrategy(user_speech_timeout=0.01)


@asynccontextmanager
async def calling(service, stop=short_pauses, params=None, **options):
    call = Call(Midas(service, **OPTIONS | options), stop(), **params or {})
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(call.worker)
    running = asyncio.create_task(runner.run())
    try:
        await until(lambda: frames.StartFrame in call.llm.seen)
        yield call
    finally:
        call.speaker.head.play_on()
        await call.worker.cancel()
        await running
    assert frames.ErrorFrame not in call.llm.seen


@pytest.fixture
async def tagger():
    async with AsyncTagger() as tagger:
        yield tagger


@pytest.fixture(params=["in process", "server"])
def service(request, tagger):
    return tagger if request.param == "in process" else request.getfixturevalue("server").address


async def history(tagger):
    return [each.text for each in (await tagger.get_session("call")).history]


async def test_talks_through_uh_huh_and_stops_for_wait(service):
    async with calling(service) as call:
        await call.bot(PLANS, seconds=3)
        await call.user("uh-huh")
        await until(lambda: frames.UserBackchannelFrame in call.llm.seen)
        assert (call.interruptions, call.llm.requests) == (0, [])

        await call.user("wait how much is it")
        text, turn = await call.request()
        assert call.interruptions == 1
        assert text == turn.text == "wait how much is it"
        assert turn.over_bot
        assert "factual_question" in turn.acts
        assert call.midas.turn is turn


async def test_a_bare_wait_stops_the_bot_on_its_interim_and_only_what_was_heard_is_context(tagger):
    async with calling(tagger, session_id="call") as call:
        await call.bot(PLANS, seconds=2)
        await call.send(frames.InterimTranscriptionFrame("wait", "caller", ""), frames.InterruptionFrame)
        await call.user("wait")
        await call.request()
        assert await history(tagger) == ["The standard plan covers two lines", "wait"]


async def test_okay_is_a_yes_only_once_the_question_was_heard(tagger):
    async with calling(tagger) as call:
        await call.bot(QUESTION, seconds=1.5)
        await call.user("okay")
        await until(lambda: frames.UserBackchannelFrame in call.llm.seen)
        await call.speaker.head.play(len(QUESTION) / PACE - 1.6)
        await call.user("okay")
        text, turn = await call.request()
        assert (text, turn.over_bot, turn.signals.answer) == ("okay", True, "yes")


async def test_timed_words_count_even_when_the_last_comes_after_the_audio(tagger):
    def word(text):
        return frames.TTSTextFrame(text, "word", context_id="reply")

    async with calling(tagger, session_id="call") as call:
        spoken = [
            frames.BotStartedSpeakingFrame(),
            *map(word, ["Shall", "I", "book"]),
            frames.BotStoppedSpeakingFrame(),
        ]
        for frame in [*spoken, word("it?")]:
            await call.midas.bot.queue_frame(frame)
        await call.user("yes please")
        await call.request()
        assert (await history(tagger))[-2:] == ["Shall I book it?", "yes please"]


async def test_waits_through_let_me_think(service):
    async with calling(service, max_hold=600) as call:
        await call.bot("Which day suits you?")
        await call.user("let me think")
        await until(lambda: call.midas._floor._more_words._waiters)
        assert call.llm.requests == []
        await call.user("okay can you do friday")
        text, turn = await call.request()
        assert text == turn.text == "let me think okay can you do friday"


async def test_does_not_wait_for_ever_and_outlasts_pipecats_own_timeout(tagger):
    async with calling(tagger, params={"user_turn_stop_timeout": 0.2}, max_hold=0.5) as call:
        await call.bot("Which day suits you?")
        await call.user("let me think")
        text, turn = await call.request()
        assert text == turn.text == "let me think"
        assert turn.signals.finished < 0.5


async def test_long_speech_with_no_words_yet_stops_the_bot(tagger, monkeypatch):
    monkeypatch.setattr(floor, "LONG_OVERLAP", 0.01)
    async with calling(tagger) as call:
        await call.bot(PLANS, seconds=1)
        await call.send(frames.VADUserStartedSpeakingFrame(), frames.InterruptionFrame)
        assert call.interruptions == 1


async def test_words_of_a_muted_user_do_not_join_the_next_turn(tagger):
    async with calling(tagger, params={"user_mute_strategies": [AlwaysUserMuteStrategy()]}) as call:
        await call.bot(PLANS, seconds=3)
        await until(lambda: frames.UserMuteStartedFrame in call.llm.seen)
        await call.worker.queue_frame(frames.TranscriptionFrame("no stop", "caller", "", finalized=True))
        await call.send(frames.LLMContextAssistantTimestampFrame("a marker behind it"))
        call.speaker.head.play_on()
        await until(lambda: frames.UserMuteStoppedFrame in call.llm.seen)
        await call.user("yes")
        text, turn = await call.request()
        assert text == turn.text == "yes"


async def test_a_turn_that_pipecats_own_timeout_ends_is_tagged_too(tagger):
    async with calling(tagger, stop=BaseUserTurnStopStrategy, params={"user_turn_stop_timeout": 0.05}) as call:
        for number, words in enumerate(["hello", "how much is it"], 1):
            await call.user(words)
            assert (await call.request(number))[0] == call.midas.turn.text == words


async def test_with_pipecats_default_stop_strategy(tagger):
    async with calling(tagger, stop=lambda: None) as call:
        await call.worker.queue_frame(frames.TranscriptionFrame("how much is it", "caller", "", finalized=True))
        _, turn = await call.request()
        assert turn.acts == ["factual_question"]


async def test_with_a_recogniser_that_proposes_turns(tagger):
    async with calling(tagger, stop=ExternalUserTurnStopStrategy) as call:
        await call.bot(PLANS, seconds=3)
        for text in ["uh-huh", "wait how much is it"]:
            final = frames.TranscriptionFrame(text, "caller", "", finalized=True)
            await call.worker.queue_frame(frames.ProposedUserStartedSpeakingFrame())
            await call.worker.queue_frames([final, frames.ProposedUserStoppedSpeakingFrame()])
            await until(lambda: frames.UserBackchannelFrame in call.llm.seen)
        text, turn = await call.request()
        assert (text, turn.text, call.interruptions) == ("wait how much is it", text, 1)


async def test_with_no_server_pipecat_takes_turns_on_its_own():
    async with calling(f"127.0.0.1:{free_port()}", timeout=0.05) as call:
        await call.bot(PLANS, seconds=3)
        await call.user("uh-huh")
        assert await call.request() == ("uh-huh", None)
        assert call.interruptions == 1
        await call.bot(PLANS, seconds=3)
        await call.send(frames.VADUserStartedSpeakingFrame(), frames.InterruptionFrame)


async def test_falls_back_while_the_server_is_frozen_and_picks_up_again(start_server):
    server = start_server()
    async with calling(server.address, timeout=1) as call:
        server.process.send_signal(signal.SIGSTOP)
        await call.user("let me think")
        assert await call.request() == ("let me think", None)
        server.process.send_signal(signal.SIGCONT)
        for number in range(2, 200):
            await call.user("how much is it")
            if turn := (await call.request(number))[1]:
                break
        assert turn.text == "how much is it"
