"""A real AgentSession, with a scripted recogniser, VAD, LLM, synthesiser and speaker."""

import asyncio
import signal
import time
from contextlib import asynccontextmanager

import pytest
from livekit import rtc
from livekit.agents import AgentSession, llm, stt, tts, vad
from livekit.agents.types import DEFAULT_API_CONNECT_OPTIONS, TimedString
from livekit.agents.voice import io

from midas_client import floor
from midas_client import livekit as integration
from midas_client.livekit import Midas, MidasAgent
from midas_server import AsyncTagger
from tests.client.live_calls import OPTIONS, PACE, PLANS, QUESTION, until
from tests.conftest import free_port


def silence(seconds):
    return rtc.AudioFrame.create(8000, 1, int(8000 * seconds))


class Stt(stt.STT):
    def __init__(self):
        super().__init__(capabilities=stt.STTCapabilities(streaming=True, interim_results=True))
        self.script = asyncio.Queue()

    async def _recognize_impl(self, *_, **__):
        raise NotImplementedError

    def stream(self, **_):
        return SttStream(stt=self, conn_options=DEFAULT_API_CONNECT_OPTIONS)


class SttStream(stt.RecognizeStream):
    async def _run(self):
        while True:
            self._event_ch.send_nowait(await self._stt.script.get())


class Vad(vad.VAD):
    def __init__(self):
        super().__init__(capabilities=vad.VADCapabilities(update_interval=0.1))
        self.script = asyncio.Queue()

    def stream(self):
        return VadStream(self)


class VadStream(vad.VADStream):
    async def _main_task(self):
        while True:
            self._event_ch.send_nowait(await self._vad.script.get())


class Llm(llm.LLM):
    def chat(self, **_):
        raise NotImplementedError


class Tts(tts.TTS):
    def __init__(self):
        super().__init__(capabilities=tts.TTSCapabilities(streaming=False), sample_rate=8000, num_channels=1)

    def synthesize(self, text, **_):
        raise NotImplementedError


class Microphone(io.AudioInput):
    async def __anext__(self):
        await asyncio.sleep(0.1)
        return silence(0.1)


class Speaker(io.AudioOutput):
    """Plays only as far as the test says. `now` is the clock that goes with it."""

    def __init__(self):
        super().__init__(label="speaker", capabilities=io.AudioOutputCapabilities(pause=False))
        self.now = self._started = self._length = 0.0
        self.flushed = False
        self.interruptions = 0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._length:
            self._started = self.now
            self.on_playback_started(created_at=time.time())
        self._length += frame.duration

    def flush(self):
        super().flush()
        self.flushed = bool(self._length)

    def clear_buffer(self):
        if self._length:
            self.interruptions += 1
            self.finish(interrupted=True)

    def finish(self, interrupted=False):
        position = self.now - self._started if interrupted else self._length
        self._length, self.flushed = 0, False
        self.on_playback_finished(playback_position=position, interrupted=interrupted)


class Bot(MidasAgent):
    """Records each request to the LLM with its tagged turn, and answers while it has `replies`."""

    def __init__(self, midas, requests):
        super().__init__(midas, instructions="")
        self.requests, self.replies = requests, []

    async def llm_node(self, chat_ctx, tools, model_settings):
        self.requests.append((chat_ctx.items[-1].text_content, self.midas.turn))
        return self.replies.pop(0) if self.replies else None

    async def tts_node(self, text, model_settings):
        async for piece in text:
            yield silence(len(piece) / PACE)


class Call:
    def __init__(self, midas, speaker, preemptive):
        self.midas, self.speaker, self.requests, self.transcribed = midas, speaker, [], []
        self.stt, self.vad = Stt(), Vad()
        turn_handling = {
            "turn_detection": "vad",
            "endpointing": {"min_delay": 0.01},
            "interruption": {"mode": "vad"},
            "preemptive_generation": {"enabled": preemptive},
        }
        self.session = AgentSession(
            stt=self.stt,
            vad=self.vad,
            llm=Llm(),
            tts=Tts(),
            turn_handling=turn_handling,
            aec_warmup_duration=None,
            session_close_transcript_timeout=0,
        )
        self.session.input.audio, self.session.output.audio = Microphone(label="microphone"), speaker
        self.session.on("user_input_transcribed", lambda event: self.transcribed.append(event.transcript))

    async def bot(self, text, seconds=None):
        """Says all of `text`, or is still saying it after `seconds`."""
        speech = self.session.say(text)
        await until(lambda: self.speaker.flushed and self.session.agent_state == "speaking")
        if seconds:
            self.speaker.now += seconds
        else:
            self.speaker.finish()
            await speech

    def voice(self, kind):
        event = vad.VADEvent(vad.VADEventType[kind], 0, time.time(), speech_duration=0.8, silence_duration=0)
        self.vad.script.put_nowait(event)

    async def user_starts(self):
        self.voice("START_OF_SPEECH")
        self.voice("INFERENCE_DONE")
        await until(lambda: self.session.user_state == "speaking")

    def words(self, kind, text):
        self.stt.script.put_nowait(stt.SpeechEvent(stt.SpeechEventType[kind], "", [stt.SpeechData("en", text)]))

    async def user(self, text):
        await self.user_starts()
        self.words("INTERIM_TRANSCRIPT", text)
        self.words("FINAL_TRANSCRIPT", text)
        self.voice("END_OF_SPEECH")
        await until(lambda: self.session.user_state == "listening")

    async def request(self, number=1):
        await until(lambda: len(self.requests) >= number)
        return self.requests[number - 1]


@pytest.fixture
def calling(monkeypatch):
    @asynccontextmanager
    async def start(service, preemptive=False, **options):
        call = Call(Midas(service, **OPTIONS | options), Speaker(), preemptive)
        monkeypatch.setattr(integration, "monotonic", lambda: call.speaker.now)
        await call.session.start(Bot(call.midas, call.requests), record=False)
        try:
            yield call
        finally:
            await call.session.aclose()
            await call.midas.aclose()

    return start


@pytest.fixture
async def tagger():
    async with AsyncTagger() as tagger:
        yield tagger


@pytest.fixture(params=["in process", "server"])
def service(request, tagger):
    return tagger if request.param == "in process" else request.getfixturevalue("server").address


async def test_talks_through_uh_huh_and_stops_for_wait(calling, service):
    provisional = []
    async with calling(service, on_provisional=provisional.append) as call:
        await call.bot(PLANS, seconds=3)
        await call.user("uh-huh")
        await until(lambda: len(provisional) == 2)
        assert (call.speaker.interruptions, call.transcribed) == (0, [])

        await call.user("wait how much is it")
        text, turn = await call.request()
        assert call.speaker.interruptions == 1
        assert text == turn.text == "wait how much is it"
        assert turn.over_bot
        assert "factual_question" in turn.acts
        assert call.session.options.interruption["min_words"] == 0


async def test_a_bare_wait_stops_the_bot_on_its_interim_and_only_what_was_heard_is_context(calling, tagger):
    async with calling(tagger, session_id="call") as call:
        await call.bot(PLANS, seconds=2)
        await call.user_starts()
        call.words("INTERIM_TRANSCRIPT", "wait")
        await until(lambda: call.transcribed)
        call.voice("INFERENCE_DONE")
        await until(lambda: call.speaker.interruptions)
        await call.user("wait")
        await call.request()
    history = (await tagger.get_session("call")).history
    assert [each.text for each in history] == ["The standard plan covers two lines", "wait"]


async def test_word_times_say_what_was_heard(calling, tagger):
    async def timed():
        for at, word in enumerate(["One ", "moment ", "please."]):
            yield TimedString(word, start_time=at * 5.0)

    async with calling(tagger, session_id="call") as call:
        await call.bot(timed(), seconds=6)
        await call.user("wait how much is it")
        await call.request()
    assert (await tagger.get_session("call")).history[0].text.strip() == "One moment"


async def test_okay_is_a_yes_only_once_the_question_was_heard(calling, tagger):
    provisional = []
    async with calling(tagger, on_provisional=provisional.append) as call:
        await call.bot(QUESTION, seconds=1.5)
        await call.user("okay")
        await until(lambda: len(provisional) == 2)
        call.speaker.now += len(QUESTION) / PACE - 1.6
        await call.user("okay")
        text, turn = await call.request()
        assert (text, turn.over_bot, turn.signals.answer, call.transcribed) == ("okay", True, "yes", ["okay"] * 2)


async def test_waits_through_let_me_think(calling, service):
    async with calling(service, max_hold=600) as call:
        await call.bot("Which day suits you?")
        await call.user("let me think")
        await until(lambda: call.midas._floor._more_words._waiters)
        assert call.requests == []
        await call.user("okay can you do friday")
        text, turn = await call.request()
        assert text == turn.text == "let me think okay can you do friday"


async def test_does_not_wait_for_ever_even_through_noise(calling, tagger):
    async with calling(tagger, max_hold=0.2) as call:
        await call.bot("Which day suits you?")
        await call.user("let me think")
        await until(lambda: call.midas._floor._more_words._waiters or call.requests)
        await call.user_starts()
        text, turn = await call.request()
        assert text == turn.text == "let me think"
        assert turn.signals.finished < 0.5


async def test_long_speech_with_no_words_yet_stops_the_bot(calling, tagger, monkeypatch):
    monkeypatch.setattr(floor, "LONG_OVERLAP", 0.01)
    async with calling(tagger) as call:
        await call.bot(PLANS, seconds=1)
        await call.user_starts()
        await until(lambda: call.voice("INFERENCE_DONE") or call.speaker.interruptions)
        assert call.transcribed == []


async def test_the_llms_reply_is_context_and_the_recogniser_may_end_turns(calling, tagger):
    async with calling(tagger) as call:
        call.session.update_options(turn_detection="stt")
        call.session.current_agent.replies = ["Do you have a dog?"]
        for words in ["hello", "yeah"]:
            call.words("START_OF_SPEECH", "")
            call.words("FINAL_TRANSCRIPT", words)
            call.words("END_OF_SPEECH", "")
            if words == "hello":
                await until(lambda: call.speaker.flushed)
                call.speaker.finish()
        _, turn = await call.request(2)
        assert (turn.over_bot, turn.signals.answer) == (False, "yes")


async def test_a_preemptive_reply_never_sees_the_turn_before(calling, tagger):
    async with calling(tagger, preemptive=True) as call:
        await call.user("yes")
        await until(lambda: call.midas.turn)
        await call.user("how much is it")
        await until(lambda: call.midas.turn and call.midas.turn.text == "how much is it")
        assert await call.request(2) == ("how much is it", None)


async def test_words_that_livekit_drops_do_not_join_the_next_turn(calling, tagger):
    async with calling(tagger) as call:
        await call.user_starts()
        call.words("FINAL_TRANSCRIPT", "yes")
        await until(lambda: call.transcribed)
        call.session._activity._audio_recognition._audio_transcript = ""  # as clear_user_turn() does
        await call.user("no")
        text, turn = await call.request()
        assert text == turn.text == "no"


async def test_the_conversation_carries_over_a_handoff(calling, tagger):
    async with calling(tagger) as call:
        await call.bot("Do you have a dog?")
        call.session.update_agent(second := Bot(call.midas, call.requests))
        await call.session._update_activity_atask
        await call.user("yeah")
        _, turn = await call.request()
        assert (call.session.current_agent, turn.signals.answer) == (second, "yes")


async def test_with_no_server_livekit_takes_turns_on_its_own(calling):
    async with calling(f"127.0.0.1:{free_port()}", timeout=0.05) as call:
        await call.bot(PLANS, seconds=3)
        await call.user("uh-huh")
        assert await call.request() == ("uh-huh", None)
        await call.bot(PLANS, seconds=3)
        await call.user_starts()
        await until(lambda: call.speaker.interruptions == 2)


async def test_falls_back_while_the_server_is_frozen_and_picks_up_again(calling, start_server):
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
