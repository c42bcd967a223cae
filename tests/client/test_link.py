import asyncio
import logging

import pytest

from midas import InvalidInputError
from midas_client.floor import Floor, Pace
from midas_client.link import Link
from midas_server import AsyncTagger, Limits, Tagger


def opened(service, id=None, timeout=30):
    link = Link(service, id, timeout, None)
    link.open()
    return link


async def say(link, text):
    link.words(text, final=True)
    await link.provisional()
    return await link.end_turn()


async def test_a_turn_past_a_limit_goes_untagged_and_the_next_is_tagged(caplog):
    async with AsyncTagger(limits=Limits(text_characters=20)) as tagger:
        link = opened(tagger)
        assert (await say(link, "hello")).text == "hello"
        link.words("yes", final=True)
        assert await say(link, "but only if my secret is safe") is None
        assert (await say(link, "no")).text == "no"
        await link.close()
    assert "text_characters" in caplog.text
    assert "secret" not in caplog.text


async def test_a_deleted_session_is_not_brought_back(caplog):
    async with AsyncTagger() as tagger:
        link = opened(tagger, "call")
        await say(link, "hello")
        await tagger.delete_session("call")
        assert [await say(link, "hello") for _ in range(3)] == [None] * 3
        await link.close()
        assert not await tagger.delete_session("call")
    assert [each.levelno for each in caplog.records if each.name == "midas_client"] == [logging.WARNING]


async def test_it_picks_up_after_a_refusal_and_after_a_restart(start_server):
    server = start_server(env={"MIDAS_MAX_STREAMS": "1"})
    first, second = opened(server.address), Link(server.address, None, 1, None)
    assert await say(first, "hello")
    second.open()
    assert await say(second, "hello") is None
    await first.close()

    async def picks_up():
        while not (turn := await say(second, "how much is it")):
            await asyncio.sleep(0.01)
        return turn.text

    assert await picks_up() == "how much is it"
    server.kill()
    assert await say(second, "hello") is None
    start_server("--listen", server.address)
    assert await picks_up() == "how much is it"
    await second.close()


def test_bad_settings_are_refused_at_once():
    with Tagger() as tagger, pytest.raises(InvalidInputError, match="AsyncTagger, not a Tagger"):
        Floor(tagger)
    with pytest.raises(InvalidInputError, match="max_hold"):
        Floor("127.0.0.1:1", max_hold=float("inf"))


def test_the_pace_follows_the_voice():
    pace, text = Pace(), "one two three four five six seven eight nine ten"
    assert pace.heard(text, 1) == "one two three four"
    pace.learn(text * 10, 16)
    assert pace.heard(text, 1) == "one two three four five six seven"
