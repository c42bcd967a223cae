import asyncio
import random

import pytest

import midas
from midas import Act
from midas_client import AsyncClient, Client, backlog
from tests.client.proxy import Proxy
from tests.client.twins import both, history, new_id, soon, threaded_client
from tests.conftest import free_port

TWINS = (threaded_client, AsyncClient)


@pytest.fixture
def proxy(server):
    with Proxy(server.address) as running:
        yield running


async def stored(server, id, count):
    async with AsyncClient(server.address) as direct, asyncio.timeout(30):
        while len(texts := await history(direct, id)) < count:
            await asyncio.sleep(0.01)
    return texts


@both
async def test_a_result_lost_on_the_way_comes_as_a_normal_one(server, proxy, connect):
    async with connect(proxy.address) as client, await client.session() as session:
        await session.user("hello")
        proxy.losing_replies = True
        ending = asyncio.create_task(session.user("book it"))
        await stored(server, session.id, 2)
        proxy.cut()
        turn = await ending
        assert (turn.text, turn.number, turn.duplicate, session.counts.reconnects) == ("book it", 2, False, 1)
        await session.user("thanks")
        assert await history(client, session.id) == ["hello", "book it", "thanks"]


@both
async def test_a_call_that_times_out_still_lands_once(proxy, connect):
    async with connect(proxy.address, timeout=1) as client, await client.session() as session:
        proxy.losing_requests = True
        with pytest.raises(midas.DeadlineError, match="still lands") as late:
            await session.user("book it")
        assert late.value.retryable
        proxy.cut()
        assert (await session.end_turn()).text == "book it"
        assert await history(client, session.id) == ["book it"]


async def test_a_cancelled_call_still_lands(server):
    async with AsyncClient(server.address) as client, client.session() as session:
        ending = asyncio.create_task(session.user("book it"))
        await asyncio.sleep(0)
        ending.cancel()
        assert (await session.user("thanks")).number == 2


@both
async def test_tag_turn_retries_without_doubling(server, proxy, connect):
    id = new_id()
    async with connect(proxy.address) as client:
        await client.tag_turn(id, "hello")
        proxy.losing_replies = True
        tagging = asyncio.create_task(client.tag_turn(id, "book it"))
        await stored(server, id, 2)
        proxy.cut()
        assert not (await tagging).duplicate
        assert await history(client, id) == ["hello", "book it"]


@both
async def test_a_reconnect_never_displaces_a_newer_client(server, proxy, connect):
    async with connect(proxy.address) as client, AsyncClient(server.address) as other:
        old = await client.session()
        proxy.losing_replies = True
        new = await other.session(old.id)
        proxy.cut()
        with pytest.raises(midas.SessionAbortedError):
            await old.user("mine")
        assert (await new.user("ours")).number == 1


@both
async def test_leaving_raises_if_something_is_not_stored(proxy, connect):
    async def leave(error):
        async with connect(proxy.address, timeout=0.7) as client, await client.session() as session:
            proxy.losing_requests = True
            await session.bot("Goodbye.")
            if error:
                raise error

    with pytest.raises(midas.DeadlineError, match="stored"):
        await leave(None)
    proxy.cut()
    with pytest.raises(KeyError) as first:
        await leave(KeyError())
    assert "stored" in first.value.__notes__[0]


@both
async def test_no_server(connect):
    address = f"127.0.0.1:{free_port()}"
    async with connect(address, timeout=0.2) as client:
        for call in (client.session, client.describe):
            with pytest.raises(midas.UnavailableError, match=f"{address}.*midas serve"):
                await call()


def test_what_waits_for_a_server_is_bounded(server, proxy, monkeypatch):
    monkeypatch.setattr(backlog, "CAPACITY", 20_000)
    with Client(proxy.address) as client, client.session() as session:
        proxy.losing_requests = True
        for count in range(500):
            session.interim(f"word {count}")
        taken = []

        def fill():
            for count in range(100):
                session.commit(str(count))
                taken.append(str(count))

        with pytest.raises(midas.UnavailableError, match="not taken"):
            fill()
        proxy.cut()
        assert session.end_turn().text.split() == taken


@both
async def test_random_cuts_change_no_result(server, proxy, connect):
    async def play(client, disturb):
        chance, turns = random.Random(7), []
        async with await client.session() as session:
            for _ in range(250):
                words = " ".join(chance.choices(["yeah", "no", "wait", "uh huh", "what time is it", ""], k=2))
                step = chance.choice(["interim"] * 4 + ["commit", "bot", "bot_speaking", "bot_stopped", "user", "end"])
                if step in ("user", "end"):
                    turn = await (session.user(words) if step == "user" else session.end_turn())
                    turns.append((turn.number, turn.text, turn.over_bot, turn.duplicate))
                else:
                    await getattr(session, step)(words)
                if chance.random() < 0.06:
                    disturb()
        return turns, await history(client, session.id), session.counts

    async with connect(server.address) as direct, connect(proxy.address) as cut_off:
        *expected, _ = await play(direct, lambda: None)
        *found, counts = await play(cut_off, proxy.cut)
    assert found == expected
    assert counts.reconnects > 3
    assert not counts.stray_finals


async def test_sessions_outlive_killed_and_drained_servers_and_redis(start_redis, start_server):
    redis = start_redis()
    first, second, third = [start_server("--redis", redis.url, "--max-idle-seconds", 1) for _ in range(3)]
    with Proxy(first.address) as proxy:
        async with TWINS[0](proxy.address) as threads, TWINS[1](proxy.address) as tasks:
            sessions = [await client.session() for client in (threads, tasks)]

            async def each(call, *arguments):
                return [await getattr(session, call)(*arguments) for session in sessions]

            await each("bot_speaking", "Do you have a dog?")
            await each("interim", "ye")
            await each("bot_stopped")
            await each("interim", "yeah")
            proxy.address_behind = second.address
            first.kill()
            assert [(turn.acts, turn.over_bot) for turn in await each("end_turn")] == [
                ([Act.POSITIVE_ANSWER], True)
            ] * 2

            await each("commit", "his name")
            proxy.address_behind = third.address
            assert await asyncio.to_thread(second.stop) == 0
            assert [turn.text for turn in await each("user", "is rex")] == ["his name is rex"] * 2

            await soon(lambda: not any(session._reader for session in sessions))  # closed as idle
            redis.kill()
            assert [turn.number for turn in await each("user", "thanks")] == [3, 3]
            async with tasks.session() as fresh:
                assert (await fresh.user("hello")).number == 1
                redis.start()
            await each("close")
            for session in sessions:
                assert await history(tasks, session.id) == ["Do you have a dog?", "yeah", "his name is rex", "thanks"]
