"""`Client`, `AsyncClient`, `Tagger` and `AsyncTagger` take and refuse the same calls."""

import inspect

import pytest

import midas
from midas_client import AsyncClient, Client
from midas_server import AsyncTagger, Tagger
from tests.client.twins import history, new_id

TOO_LONG = "x" * 20_000


async def done(outcome):
    return await outcome if inspect.isawaitable(outcome) else outcome


@pytest.fixture(params=[Client, AsyncClient, Tagger, AsyncTagger])
async def service(request, server):
    made = request.param(server.address) if request.param in (Client, AsyncClient) else request.param(device="cpu")
    yield made
    await done(made.close())


async def test_bad_arguments_raise_and_lose_nothing(service):
    session = await done(service.session())
    session.commit("so far")
    for call in [
        lambda: session.commit(b""),
        lambda: session.commit("a", id=b"a"),
        lambda: session.commit("a", speaker="assistant"),
        lambda: session.bot_stopped(b"a"),
        lambda: service.tag(None),
        lambda: service.tag_turn(new_id(), "a", turn_id=0),
        lambda: service.session(mode=[]),
        lambda: service.session(mode="resume"),
        lambda: service.session(on_provisional=3),
    ]:
        with pytest.raises(midas.InvalidInputError):
            await done(call())
    assert (await done(session.end_turn())).text == "so far"


async def test_a_speaker_has_the_same_other_names_as_in_a_file(service):
    session = await done(service.session())
    aliases = (await done(service.describe())).models[0].aliases
    assert sorted(aliases) == ["caller", "customer", "human"]
    for name in aliases:
        assert (await done(session.user("hello", speaker=name.title()))).text == "hello"


async def test_an_event_past_a_limit_raises_at_once_while_others_wait_for_the_model(service):
    session = await done(service.session())
    session.bot_speaking("The plan covers")
    session.commit("uh huh")
    session.bot_stopped("The plan covers two lines. Do you want it?")
    session.interim("yes")
    with pytest.raises(midas.LimitError, match="text_characters"):
        session.commit(TOO_LONG)
    assert (await done(session.end_turn())).text == "yes"


async def test_before_the_limits_are_known_only_the_event_is_lost_and_its_turn_says_so(server):
    async with AsyncClient(server.address) as client:
        session, unended = client.session(), client.session()
        unended.bot(TOO_LONG)
        session.commit("kept")
        with pytest.raises(midas.LimitError, match="text_characters"):
            await session.user(TOO_LONG)
        assert (await session.end_turn()).text == "kept"
        await session.user("next")
        await session.close()
        assert await history(client, session.id) == ["kept", "next"]
        with pytest.raises(midas.LimitError, match="text_characters"):
            await unended.close()
