"""The in-process taggers, with the shipped model."""

import asyncio
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import midas
from midas_server import AsyncTagger, Limits, Tagger
from midas_server.model.manifest import SHIPPED
from midas_server.model.model import Model
from midas_server.overload import Overload


@pytest.fixture(scope="module")
def tagger():
    with Tagger(device="cpu") as tagger:
        yield tagger


@pytest.fixture
def tagged_texts(monkeypatch):
    """Each text that reaches the model."""
    texts, tag = [], Model.tag

    def noting(self, jobs):
        texts.extend(text for job in jobs for text, _ in job.alternatives)
        return tag(self, jobs)

    monkeypatch.setattr(Model, "tag", noting)
    return texts


def test_context_decides_and_outlives_the_session_object(tagger):
    with tagger.session("dog") as session:
        session.bot("Do you have a dog?")
        session.interim("never ended")
    with tagger.session("dog", mode="resume") as session:
        turn = session.user("yeah")
        assert (session.resumed, turn.primary.act, turn.number) == (True, "positive_answer", 1)
        assert session.end_turn().duplicate
        session.bot("I spent the whole day in the garden.")
        assert session.user("yeah").primary.act == "back_channeling"
    assert [each.speaker for each in tagger.get_session("dog").history] == ["bot", "user"] * 2
    with pytest.raises(midas.ClosedError):
        session.bot("Hello?")


def test_stream_unary_and_whole_conversation_agree(tagger):
    bot, words = "Shall I book it? It's refundable.", "yeah how much is it"
    with tagger.session() as session:
        session.bot(bot)
        for word in words.split():
            session.commit(word)
        streamed = session.end_turn()
    [[_, whole]] = tagger.tag([[{"speaker": "bot", "text": bot}, {"speaker": "user", "text": words}]])
    assert streamed.acts == whole.acts == tagger.tag_turn("agree", words, bot).acts


def test_a_final_that_equals_the_last_interim_needs_no_model_work(tagger, tagged_texts):
    provisionals = []
    with tagger.session(on_provisional=provisionals.append) as session:
        session.interim("what")
        session.interim("what time is it")
        final = session.user("what time is it")
    assert [(each.text, each.final, each.event) for each in provisionals] == [
        ("what", False, 1),
        (final.text, False, 2),
    ]
    assert tagged_texts == ["what", "what time is it"]


def test_to_json_holds_only_plain_values(tagger):
    tagged = tagger.tag_turn("plain", "yeah", "Ready?", all_scores=True).to_json()
    assert repr(tagged) == repr(json.loads(json.dumps(tagged)))


def test_odd_input(tagger):
    with tagger.session() as session:
        assert session.user("  ").segments == []
        for text in ("🙂 sí, 你好 what's up", "i went to the shop and then " * 167):
            turn = session.user(text)
            assert all(text[each.start : each.end] == each.text for each in turn.segments)
            assert " ".join(each.text for each in turn.segments) == text.strip()


@pytest.mark.parametrize("words", [[("a", float("nan"))], "\ud800", None, "x" * 20_000])
def test_bad_words_raise_at_once_and_lose_nothing(tagger, words):
    with tagger.session() as session:
        session.commit("so far")
        with pytest.raises(midas.InvalidInputError):
            session.commit(words)
        assert session.end_turn().text == "so far"


def test_modes_takeover_and_deletion(tagger):
    with pytest.raises(midas.SessionNotFoundError):
        tagger.session("modes", mode="resume")
    first = tagger.session("modes", mode="create")
    first.user("hello")
    with pytest.raises(midas.SessionExistsError):
        tagger.session("modes", mode="create")
    second = tagger.session("modes")
    with pytest.raises(midas.SessionAbortedError):
        first.user("hello")
    assert second.user("hello").number == 2
    assert [tagger.delete_session("modes") for _ in range(2)] == [True, False]
    with pytest.raises(midas.SessionAbortedError, match="deleted"):
        second.user("hello")
    assert tagger.session("modes", mode="create").user("hello").number == 1


def test_a_retried_turn_adds_nothing_even_if_silent(tagger):
    for turn_id, words in (("1", "yes"), ("2", "")):
        first, again = (tagger.tag_turn("retry", words, "Ready?", turn_id) for _ in range(2))
        assert (again.number, again.acts, again.duplicate) == (first.number, first.acts, True)
    assert [each.text for each in tagger.get_session("retry").history] == ["Ready?", "yes", "Ready?"]


def test_threads_lose_no_turn(tagger):
    with ThreadPoolExecutor(8) as pool, tagger.session() as session:
        unary = list(pool.map(lambda number: tagger.tag_turn("threads", f"turn {number}").number, range(32)))
        streamed = list(pool.map(lambda number: session.user(f"turn {number}").text, range(32)))
    assert sorted(unary) == list(range(1, 33))
    assert streamed == [f"turn {number}" for number in range(32)]


def test_models_go_by_name_and_the_shipped_one_is_always_there(tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "mine")
    manifest = json.loads((folder / "manifest.json").read_text())
    labels = [f"tag{number}" for number in range(len(manifest["labels"]))]
    (folder / "manifest.json").write_text(json.dumps(manifest | {"name": "mine", "labels": labels, "signals": False}))
    with Tagger(folder, device="cpu", limits=Limits(sessions=1)) as tagger:
        assert [each.name for each in tagger.describe().models] == ["mine", manifest["name"]]
        turn = tagger.tag_turn("s", "hello")
        assert (turn.acts[0] in labels, turn.signals) == (True, None)
        assert tagger.tag_turn("s", "hello", model=manifest["name"]).number == 2
        with pytest.raises(midas.ModelError, match="mine"):
            tagger.session(model="other")
        with pytest.raises(midas.OverloadedError, match="sessions"):
            tagger.session()
    with pytest.raises(midas.ClosedError):
        tagger.describe()


def test_a_tagger_that_is_never_closed_lets_python_exit():
    program = "from midas_server import Tagger; s = Tagger().session(); s.interim('so'); print(s.user('hi').number)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


async def test_async_sessions_keep_order_and_skip_superseded_interims(tagged_texts):
    async with AsyncTagger(device="cpu") as tagger:
        session, provisionals = tagger.session(), asyncio.Queue()
        session.on_provisional = provisionals.put
        session.bot("Do you have a dog?")  # before it has opened
        session.interim("ye")
        await session.interim("yeah")
        assert (await provisionals.get()).acts == ["positive_answer"]
        turns = await asyncio.gather(*[session.user(words) for words in ("yeah", "two", "three")])
        await session.close()
    assert [(each.number, each.text) for each in turns] == [(1, "yeah"), (2, "two"), (3, "three")]
    assert tagged_texts == ["yeah", "two", "three"]


async def test_a_cancelled_end_of_turn_still_lands_once():
    async with AsyncTagger(device="cpu") as tagger, tagger.session("s") as session:
        waiting = asyncio.create_task(session.user("hello"))
        await asyncio.sleep(0)
        waiting.cancel()
        assert (await session.end_turn()).text == "hello"
        assert (await tagger.get_session("s")).turn == 2


async def test_while_shedding_only_words_that_stay_get_a_provisional(tagged_texts, monkeypatch):
    monkeypatch.setattr(Overload, "shedding", True)
    provisionals = asyncio.Queue()
    async with AsyncTagger(device="cpu") as tagger, tagger.session(on_provisional=provisionals.put) as session:
        for words in ("one", "one two"):
            session.interim(words)
            await session.settled()
        assert (await provisionals.get()).text == "one two"
    assert tagged_texts == ["one two"]
