import asyncio
import threading

import pytest

from midas_server.engine import BATCH_BUDGET, Engine, Priority
from midas_server.model.context import BOT, Said
from midas_server.model.model import Job


def job(text, **fields):
    return Job(((text, 1.0),), (Said(BOT, "ready"),), **fields)


@pytest.fixture
async def engine():
    engine = Engine()
    yield engine
    engine.close()


@pytest.fixture
def batches(model, monkeypatch):
    """The texts of each batch that the model is given."""
    seen, tag = [], model.tag
    monkeypatch.setattr(model, "tag", lambda jobs: seen.append([each.alternatives[0][0] for each in jobs]) or tag(jobs))
    return seen


async def test_finals_go_first_and_share_a_batch(engine, model, batches):
    order = [("bulk", Priority.BULK), ("interim", Priority.INTERIM), ("one", Priority.FINAL), ("two", Priority.FINAL)]
    turns = await asyncio.gather(*(engine.submit(model, job(text), priority) for text, priority in order))
    assert [turn.text for turn in turns] == [text for text, _ in order]
    assert batches == [["one", "two"], ["interim", "bulk"]]


async def test_a_final_overtakes_a_backlog(engine, model, batches):
    text = "a" * (BATCH_BUDGET["cpu"] // 2)
    backlog = [engine.submit(model, job(text), Priority.BULK) for _ in range(20)]
    await backlog[0]
    await asyncio.gather(engine.submit(model, job("now")), *backlog)
    assert batches.index(["now"]) <= 2
    assert max(map(len, batches)) == 2


async def test_cancelled_interims_are_skipped(engine, model, batches):
    stale, fresh = (engine.submit(model, job(text), Priority.INTERIM) for text in ("i", "i do"))
    stale.cancel()
    await fresh
    assert batches == [["i do"]]


async def test_a_job_cancelled_in_mid_batch_harms_no_other(engine, model, monkeypatch):
    started, release, tag = threading.Event(), threading.Event(), model.tag
    monkeypatch.setattr(model, "tag", lambda jobs: started.set() or (release.wait(30) and tag(jobs)))
    gone, kept = (engine.submit(model, job(text)) for text in ("gone", "kept"))
    await asyncio.to_thread(started.wait, 30)
    gone.cancel()
    release.set()
    assert (await kept).text == "kept"


async def test_one_bad_job_harms_no_other(engine, model):
    engine.prepare(model, "", (Said(BOT, "\ud83d"),))
    jobs = [job("yes"), job("who", speaker="nobody"), job("no")]
    yes, bad, no = await asyncio.gather(*(engine.submit(model, each) for each in jobs), return_exceptions=True)
    assert isinstance(bad, Exception)
    assert (yes.text, no.text) == ("yes", "no")
    assert (await engine.submit(model, job("later"), Priority.BULK)).segments


async def test_a_prepared_context_is_not_encoded_again(engine, model, monkeypatch):
    engine.prepare(model, "ahead", job("").context)
    await engine.submit(model, job(""), Priority.BULK)
    encode, encoded = model.encode, []
    monkeypatch.setattr(model, "encode", lambda texts: encoded.extend(texts) or encode(texts))
    await engine.submit(model, job("yes", scope="ahead"))
    assert encoded == ["yes"]


async def test_closing_cancels_what_is_queued(engine, model):
    waiting = engine.submit(model, job("yes"))
    engine.close()
    assert waiting.cancelled()
