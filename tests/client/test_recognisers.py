import json
from types import SimpleNamespace

import pytest
from amazon_transcribe import model as amazon
from assemblyai.streaming import v3 as assemblyai
from azure.cognitiveservices import speech as azure
from deepgram.listen.v1.types import ListenV1Results, ListenV1SpeechStarted, ListenV1UtteranceEnd
from deepgram.listen.v2.types import ListenV2TurnInfo
from google.cloud import speech_v1, speech_v2
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.audio import Transcription, TranscriptionSegment, TranscriptionVerbose

from midas import InvalidInputError
from midas.hypotheses import hypotheses
from midas_client import AsyncClient, Client
from midas_client.recognisers import Amazon, AssemblyAI, Azure, Deepgram, Google, NBest, Vosk, Whisper
from midas_server import AsyncTagger, Tagger

ADAPTERS = [Amazon, AssemblyAI, Azure, Deepgram, Google, NBest, Vosk, Whisper]


@pytest.fixture(scope="module")
def tagger():
    with Tagger() as tagger:
        yield tagger


@pytest.fixture
def session(tagger):
    with tagger.session() as session:
        yield session


def turns(adapter, messages):
    """The text of each turn that the messages end."""
    return [adapter.end_turn().text for message in messages if adapter.feed(message)]


def calls(kind, *messages):
    made = []
    session = SimpleNamespace(
        interim=lambda words: made.append(("interim", *hypotheses(words))),
        commit=lambda words: made.append(("commit", *hypotheses(words))),
    )
    adapter = kind(session)
    for message in messages:
        adapter.feed(message)
    return made


def nova(text, start=0.0, is_final=False, speech_final=False):
    return ListenV1Results(
        channel_index=[0, 1],
        duration=1,
        start=start,
        is_final=is_final,
        speech_final=speech_final,
        channel={"alternatives": [{"transcript": text, "confidence": 1.0000001 if text else 0, "words": []}]},
        metadata={"request_id": "r", "model_uuid": "m", "model_info": {"name": "n", "version": "1", "arch": "a"}},
    )


def utterance_end(last_word_end):
    return ListenV1UtteranceEnd(channel=[0, 1], last_word_end=last_word_end)


def flux(event, text, turn=0, request="r"):
    windows = {"audio_window_start": 0, "audio_window_end": 1, "end_of_turn_confidence": 0.5, "sequence_id": 1}
    return ListenV2TurnInfo(request_id=request, event=event, turn_index=turn, transcript=text, words=[], **windows)


def assembly(text, order=0, end=False, formatted=False, pending=""):
    words = [
        assemblyai.Word(start=0, end=1, confidence=0.9, text=word, word_is_final=word != pending)
        for word in f"{text} {pending}".split()
    ]
    ends = {"end_of_turn": end, "turn_is_formatted": formatted, "end_of_turn_confidence": 0.5}
    return assemblyai.TurnEvent(type="Turn", turn_order=order, transcript=text, words=words, **ends)


def azure_event(reason, text, details=None):
    """Only the native library can construct these, so the test fills in what their properties read."""
    result = object.__new__(azure.SpeechRecognitionResult)
    result._reason, result._text, result._json = (
        azure.ResultReason[reason],
        text,
        json.dumps(details) if details else "",
    )
    event = object.__new__(azure.SpeechRecognitionEventArgs)
    event._result = result
    return event


pydantic_forms = pytest.mark.parametrize(
    "form",
    [lambda message: message, lambda message: message.model_dump(), lambda message: message.model_dump_json().encode()],
    ids=["object", "dict", "json"],
)


@pytest.mark.parametrize("api", [speech_v1, speech_v2])
@pytest.mark.parametrize("form", ["object", "protobuf", "dict", "json"])
def test_google_joins_interim_pieces_and_ends_after_the_final(api, form, session):
    kind = api.StreamingRecognizeResponse
    convert = {
        "object": lambda message: message,
        "protobuf": kind.pb,
        "dict": kind.to_dict,
        "json": lambda message: kind.to_json(message, use_integers_for_enums=False),
    }[form]

    def response(*pieces, finals=0, event=0):
        results = [{"alternatives": [{"transcript": text}], "is_final": at < finals} for at, text in enumerate(pieces)]
        return convert(kind(results=results, speech_event_type=event))

    messages = [
        response(event=2),
        response("no let's", " talk"),
        response("no let's talk", " about", " dog", finals=1),
        response(event=3),
        response(" about dogs", finals=1),
        response(event=1),
        response(event=2),
        response("yes", finals=1),
        response(event=3),
    ]
    assert calls(Google, *messages[:3]) == [
        ("interim", ("no let's talk", None)),
        ("commit", ("no let's talk", None)),
        ("interim", ("about dog", None)),
    ]
    assert turns(Google(session), messages) == ["no let's talk about dogs", "yes"]


@pydantic_forms
def test_deepgram_ends_each_turn_once(form, session):
    messages = [
        ListenV1SpeechStarted(channel=[0, 1], timestamp=0),
        nova("", is_final=True, speech_final=True),
        nova("book a", 1),
        nova("Book a table", 1, is_final=True),
        nova("for two.", 2, is_final=True),
        nova("", 3, is_final=True, speech_final=True),
        utterance_end(2.8),
        nova("And a taxi.", 4, is_final=True),
        utterance_end(2.8),
        utterance_end(-1),
        nova("At eight.", 5, is_final=True),
        utterance_end(5.6),
        nova("", 6, is_final=True, speech_final=True),
    ]
    assert turns(Deepgram(session), map(form, messages)) == ["Book a table for two.", "And a taxi. At eight."]


@pydantic_forms
def test_deepgram_eager_end_is_only_an_interim(form, session):
    messages = [
        flux("StartOfTurn", "yes"),
        flux("EagerEndOfTurn", "yes"),
        flux("TurnResumed", "yes but"),
        flux("EndOfTurn", "Yes, but Friday."),
        flux("EndOfTurn", "Yes, but Friday."),
        flux("Update", "", turn=1),
        flux("EndOfTurn", "Thanks.", turn=1),
        flux("EndOfTurn", "Hello?", turn=1, request="reconnected"),
    ]
    assert turns(Deepgram(session), map(form, messages)) == ["Yes, but Friday.", "Thanks.", "Hello?"]


@pytest.mark.parametrize(("filler", "answer"), [("uh-huh", "yes"), ("uh-uh", "no"), ("nuh-uh", "no"), ("mm-mm", "no")])
def test_deepgram_fillers_keep_their_meaning(filler, answer, session):
    session.bot("Do you have a dog?")
    adapter = Deepgram(session)
    assert adapter.feed(nova(filler, is_final=True, speech_final=True))
    assert adapter.end_turn().signals.answer == answer


@pytest.mark.parametrize("as_json", [False, True])
def test_amazon_final_replaces_partials_with_other_ids(as_json, session):
    def event(text, id, partial):
        if as_json:
            result = {"ResultId": id, "IsPartial": partial, "Alternatives": [{"Transcript": text, "Items": []}]}
            return json.dumps({"TranscriptEvent": {"Transcript": {"Results": [result]}}})
        result = amazon.Result(result_id=id, is_partial=partial, alternatives=[amazon.Alternative(text, [], None)])
        return amazon.TranscriptEvent(amazon.Transcript([result]))

    adapter = Amazon(session)
    messages = [event("book a", "a", True), event("Book a table.", "b", False), event("For two.", "b", False)]
    assert turns(adapter, [amazon.TranscriptEvent(amazon.Transcript([])), *messages]) == []
    assert adapter.end_turn().text == "Book a table. For two."
    assert turns(Amazon(session, end_on_final=True), messages) == ["Book a table.", "For two."]


def test_azure_takes_one_form_of_the_words():
    best = [
        {"Confidence": 0.8, "Lexical": "table for two", "Display": "Table for 2."},
        {"Confidence": 0.1, "Lexical": "table for you", "Display": "Table for you."},
    ]
    detailed = {"RecognitionStatus": "Success", "DisplayText": "Table for 2.", "NBest": best}
    expected = [("interim", ("table for", None)), ("commit", ("Table for 2.", 0.8), ("Table for you.", 0.1))]
    events = [
        azure_event("RecognizingSpeech", "table for", {"Text": "table for"}),
        azure_event("Canceled", ""),
        azure_event("RecognizedSpeech", "Table for 2.", detailed),
    ]
    assert calls(Azure, *events) == calls(Azure, *(event.result for event in events)) == expected
    assert calls(Azure, '{"Text": "table for"}', json.dumps(detailed)) == expected
    assert calls(Azure, azure_event("RecognizedSpeech", "Yes.")) == [("commit", ("Yes.", None))]


def test_azure_no_match_takes_back_the_interim(session):
    adapter = Azure(session, end_on_final=True)
    assert turns(adapter, [azure_event("RecognizingSpeech", "yes"), azure_event("NoMatch", "")]) == []
    assert adapter.end_turn().text == ""


@pydantic_forms
def test_assemblyai_is_cumulative_and_ends_twice(form, session):
    begin = assemblyai.BeginEvent(id="s", expires_at=0)
    messages = [
        assembly("", pending="wait"),
        assembly("wait not", pending="friday"),
        assembly("wait not friday", end=True),
        assembly("monday", order=1),
        assembly("Wait, not Friday.", end=True, formatted=True),
        assembly("Monday.", order=1, end=True, formatted=True),
        begin,
        assembly("hello", end=True),
    ]
    assert calls(AssemblyAI, form(messages[0])) == [("interim", ("wait", None))]
    assert turns(AssemblyAI(session), map(form, messages)) == ["wait not friday", "Monday.", "hello"]


def test_vosk_scores_become_probabilities():
    scored = {"alternatives": [{"text": " yes [unk]", "confidence": 228.0}, {"text": "less", "confidence": 227.0}]}
    assert calls(
        Vosk, '{"partial": ""}', '{"partial": "ye"}', '{"partial": "ye"}', json.dumps(scored), {"text": "no"}
    ) == [
        ("interim", ("ye", None)),
        ("commit", ("yes", pytest.approx(0.731, abs=1e-3)), ("less", pytest.approx(0.269, abs=1e-3))),
        ("commit", ("no", None)),
    ]


def test_whisper_leaves_out_what_it_writes_for_silence(session):
    def segment(text, no_speech=0.01, logprob=-0.3):
        rest = {"id": 0, "seek": 0, "start": 0, "end": 1, "tokens": [], "temperature": 0, "compression_ratio": 1}
        return TranscriptionSegment(text=text, no_speech_prob=no_speech, avg_logprob=logprob, **rest)

    def verbose(*segments):
        text = "".join(each.text for each in segments)
        return TranscriptionVerbose(duration=1, language="english", text=text, segments=list(segments))

    messages = [
        " [BLANK_AUDIO]",
        verbose(segment(" Thank you.", no_speech=0.9)),
        verbose(segment(" Thank you.")).model_dump_json(),
        iter([segment(" No,"), segment(" Friday.", no_speech=0.7), segment(" Mm.", no_speech=0.9, logprob=-2)]),
        Transcription(text="(music) Is it far?"),
    ]
    assert turns(Whisper(session, end_on_final=True), messages) == ["Thank you.", "No, Friday.", "Is it far?"]


def test_nbest_lists_are_whole_turns(session):
    heard = [
        {"tokens": [{"value": "play"}, {"value": "jazz"}], "confidence": 0.7},
        {"tokens": [{"value": "pay"}], "confidence": 0.2},
    ]
    request = {"request": {"speechRecognition": {"hypotheses": heard}}}
    assert calls(NBest, request) == [("commit", ("play jazz", 0.7), ("pay", 0.2))]
    assert turns(NBest(session), [json.dumps(request), [("no", 0.6), ("go", 0.3)], []]) == ["play jazz", "no", ""]


def test_a_turn_ended_ahead_of_the_recogniser_is_not_repeated(session):
    adapter = Deepgram(session)
    adapter.feed(nova("yes"))
    assert adapter.end_turn().text == "yes"
    assert turns(adapter, [nova("Yes.", is_final=True, speech_final=True), nova("no", 2)]) == []
    assert adapter.end_turn().text == "no"
    assert turns(adapter, [nova("No. Friday.", 2, is_final=True, speech_final=True)]) == ["Friday."]


CALL = [nova("how much"), nova("how much is it", is_final=True, speech_final=True), utterance_end(0.9)]


def test_remote_sessions(server):
    with Client(server.address) as client, client.session() as session:
        assert turns(Deepgram(session), CALL) == ["how much is it"]


@pytest.mark.parametrize("remote", [False, True])
async def test_asyncio_sessions(remote, server):
    async with AsyncClient(server.address) if remote else AsyncTagger() as service, service.session() as session:
        adapter = Deepgram(session)
        ended = [await adapter.end_turn() for message in CALL if adapter.feed(message)]
    assert [turn.acts for turn in ended] == [["factual_question"]]


@pytest.mark.parametrize("kind", ADAPTERS)
@pytest.mark.parametrize("message", ['{"text": "my secret', 7, None])
def test_a_bad_message_is_refused_without_its_words(kind, message, session):
    with pytest.raises(InvalidInputError) as refusal:
        kind(session).feed(message)
    assert "secret" not in str(refusal.value)
    assert session.user("hello").text == "hello"


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(["word", "final", "speech_final", "utterance_end", "own_end"]), max_size=12))
def test_each_word_lands_in_exactly_one_turn(tagger, steps):
    said, tail, ended = [], [], []
    with tagger.session() as session:
        adapter = Deepgram(session)
        for at, step in enumerate([*steps, "speech_final"]):
            if step == "word":
                said.append(f"w{at}")
                tail.append(said[-1])
                ended += turns(adapter, [nova(" ".join(tail))])
            elif step == "utterance_end":
                ended += turns(adapter, [utterance_end(1)])
            elif step == "own_end":
                ended += [] if (turn := adapter.end_turn()).duplicate else [turn.text]
            else:
                ended += turns(adapter, [nova(" ".join(tail), is_final=True, speech_final=step == "speech_final")])
                tail = []
    assert " ".join(ended).split() == said
