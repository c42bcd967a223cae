import asyncio
import math
import queue
import subprocess
import sys
import warnings

import pytest

import midas
from midas import Act
from midas_client import AsyncClient, Client, Tls
from tests.client.proxy import Proxy
from tests.client.twins import both, history, new_id, soon


def test_imports_stay_light():
    code = """
import sys, midas
assert "grpc" not in sys.modules
import midas_client, midas_client.load.cli
heavy = {"torch", "transformers", "onnxruntime", "ctranslate2", "tokenizers", "numpy", "matplotlib", "midas_server"}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@both
async def test_a_conversation_is_tagged_stored_and_resumed(server, connect):
    id, provisional = new_id(), []
    async with connect(server.address) as client:
        async with await client.session(id, on_provisional=provisional.append, all_scores=True) as session:
            await session.bot("Do you have a dog?")
            await session.interim("yeah")
            await soon(lambda: provisional)
            assert (provisional[0].final, provisional[0].event) == (False, session.last_event)
            turn = await session.user([("yeah", 0.9), ("yes", 0.1)])
            await session.interim("never ended")
            assert not session.resumed
        assert turn.primary.act is Act.POSITIVE_ANSWER
        assert (turn.number, turn.final, turn.duplicate, len(turn.segments[0].scores)) == (1, True, False, 23)
        assert await history(client, id) == ["Do you have a dog?", "yeah"]
        async with await client.session(id, mode="resume") as session:
            assert session.resumed
            assert (await session.user("my card is 4111", sensitive=True)).number == 2
        assert (await history(client, id))[-1] == ""
        with pytest.raises(midas.ClosedError):
            await session.bot("too late")
        assert [await client.delete_session(id), await client.delete_session(id)] == [True, False]
    with pytest.raises(midas.ClosedError):
        await client.describe()


@both
async def test_ending_again_repeats_the_turn_but_any_event_makes_it_silence(server, connect):
    async with connect(server.address) as client, await client.session() as session:
        first, again = await session.user("hello"), await session.end_turn()
        assert (again.duplicate, first.duplicate, again.segments, again.number) == (True, False, first.segments, 1)
        await session.bot("Are you there?")
        silence = await session.end_turn()
        assert (silence.acts, silence.duplicate, silence.number) == ([], False, 2)
        await session.commit("wrong", id="a")
        await session.discard_turn()
        await session.commit("for", id="a")
        await session.interim("people")
        await session.commit("four", id="a")
        assert (await session.end_turn()).text == "four people"


@both
async def test_modes_and_takeover(server, connect):
    id = new_id()
    async with connect(server.address) as client:
        with pytest.raises(midas.SessionNotFoundError):
            await client.session(id, mode="resume")
        with pytest.raises(midas.ModelError):
            await client.session(id, model="absent")
        old = await client.session(id, mode="create")
        with pytest.raises(midas.SessionExistsError, match="either"):
            await client.session(id, mode="create")
        new = await client.session(id)
        with pytest.raises(midas.SessionAbortedError) as refused:
            await old.user("mine")
        assert not refused.value.retryable
        await new.user("ours")
        assert await history(client, id) == ["ours"]
        await new.bot("Deleting it with events on their way is no error on closing.")
        await client.delete_session(id)


@both
async def test_bad_input_raises_at_once_and_costs_nothing(server, connect):
    async with connect(server.address) as client, await client.session() as session:
        limits = (await client.describe()).limits
        most = limits["text_characters"]
        await session.commit("kept")
        for words in ([("a", math.nan)], "\ud83d", None, 7, b"", [3]):
            with pytest.raises(midas.InvalidInputError):
                await session.user(words)
        for call, arguments, settings, cause in [
            (session.bot, [None], {}, "string"),
            (session.interim, ["a", "yes"], {}, "over_bot"),
            (session.commit, ["a"], {"speaker": "bot"}, "speaker"),
            (session.bot, ["a" * (most + 1)], {}, "text_characters"),
            (session.user, ["a" * (most - 4)], {}, "text_characters"),
            (session.interim, [["a"] * (limits["alternatives"] + 1)], {}, "alternatives"),
            (session.commit, ["a", "i" * (limits["id_characters"] + 1)], {}, "id_characters"),
        ]:
            with pytest.raises(midas.InvalidInputError, match=cause):
                await call(*arguments, **settings)
        assert (await session.user("a" * (most - 5))).text.startswith("kept a")
        assert session.counts.reconnects == 0


def test_the_fragment_limit_is_the_servers(server):
    with Client(server.address) as client, client.session() as session:
        most = client.describe().limits["fragments"]
        for number in range(most):
            session.commit("a", id=str(number))
        with pytest.raises(midas.LimitError, match="fragments"):
            session.commit("a")
        session.commit("b", id="0")
        assert session.end_turn().text == "b" + " a" * (most - 1)


@both
async def test_a_failing_callback_does_not_break_the_session(server, connect, caplog):
    async with connect(server.address) as client, await client.session(on_provisional=lambda _: 1 / 0) as session:
        await session.interim("hello")
        await soon(lambda: "on_provisional raised" in caplog.text)
        assert (await session.end_turn()).text == "hello"


def test_a_callback_that_would_deadlock_is_told_so(server):
    errors = queue.Queue()

    def end_it(_):
        try:
            session.end_turn()
        except midas.MidasError as error:
            errors.put(error)

    with Client(server.address) as client, client.session(on_provisional=end_it) as session:
        session.interim("hello")
        assert "another thread" in str(errors.get(timeout=30))


async def test_asyncio_calls_need_no_await_and_callbacks_may_be_coroutines(server):
    id, provisional = new_id(), asyncio.Queue()
    async with AsyncClient(server.address) as client:
        await client.tag_turn(id, "hello")
        with warnings.catch_warnings(record=True, action="always") as warned:
            session = client.session(id, on_provisional=provisional.put)
            session.bot("Do you have a dog?")
            session.interim("yeah")
        assert not warned
        assert (await provisional.get()).text == "yeah"
        turns = await asyncio.gather(session.end_turn(), session.user("thanks"))
        assert [(turn.number, turn.text) for turn in turns] == [(2, "yeah"), (3, "thanks")]
        assert session.resumed


def test_a_client_that_is_never_closed_leaves_no_errors_for_later_loops(server):
    code = """
import asyncio, sys
from midas_client import AsyncClient
async def main():
    client = AsyncClient(sys.argv[1])
    for session in [await client.session() for _ in range(8)]:
        session.interim("so")
for _ in range(3):
    asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", code, server.address], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


@both
async def test_unary_calls(server, connect):
    id = new_id()
    async with connect(server.address) as client:
        first = await client.tag_turn(id, "yeah", bot="Do you have a dog?", turn_id="t1")
        again = await client.tag_turn(id, "yeah", bot="Do you have a dog?", turn_id="t1")
        assert (first.acts, first.duplicate, again.duplicate) == ([Act.POSITIVE_ANSWER], False, True)
        assert [(await client.tag_turn(id, "okay")).number for _ in range(2)] == [2, 3]
        assert (await client.describe()).labels == list(Act)
        with pytest.raises(midas.SessionNotFoundError):
            await client.get_session(new_id())


@both
async def test_tag_splits_large_inputs_and_keeps_their_order(server, connect):
    def turns(number):
        return [{"speaker": "bot", "text": "Which?"}, {"speaker": "user", "segments": ["room", str(number % 7)]}]

    async with connect(server.address) as client:
        tagged = await client.tag(turns(number) if number % 2 else {"turns": turns(number)} for number in range(300))
        assert [(bot, user.text) for bot, user in tagged] == [(None, f"room {number % 7}") for number in range(300)]
        assert await client.tag([[]]) == [[]]
        with pytest.raises(midas.InvalidInputError, match="conversation 2: turn 1"):
            await client.tag([turns(0), [{"speaker": "user"}]])
        with pytest.raises(midas.InvalidInputError, match="list of conversations"):
            await client.tag({"turns": turns(0)})


@both
async def test_streams_are_spread_over_connections(server, connect):
    with Proxy(server.address) as proxy:
        async with connect(proxy.address, connections=3) as client:
            for _ in range(7):
                await client.session()
        assert proxy.accepted == 3


@pytest.mark.parametrize(
    "settings",
    [
        {"address": "http://localhost:1"},
        {"timeout": math.nan},
        {"api_key": "se\ncret"},
        {"tls": "absent.pem"},
        {"tls": __file__.replace("test_sdk", "twins")},
        {"tls": Tls(cert=__file__)},
        {"connections": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(midas.InvalidInputError) as refused:
        Client(**settings)
    assert "cret" not in str(refused.value)


def test_a_key_beyond_loopback_turns_tls_on():
    def encrypted(address, **settings):
        return Client(address, **settings)._target.credentials is not None  # makes no connection

    assert encrypted("midas.invalid:443", api_key="k")
    assert not encrypted("midas.invalid:443", api_key="k", tls=False)
    assert not any(encrypted(f"{host}:1", api_key="k") for host in ("localhost", "127.0.0.1", "[::1]"))


async def test_tls_client_certificates_and_keys(start_server, tmp_path):
    cert, key, secret = tmp_path / "cert.pem", tmp_path / "key.pem", new_id()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert], check=True)
    options = "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert
    server, tls = start_server(*options, env={"MIDAS_API_KEYS": f"team:{secret}"}), Tls(cert, cert, key)
    async with AsyncClient(server.address, api_key=secret, tls=tls) as client, client.session() as session:
        assert (await session.user("hello")).text == "hello"
    with Client(server.address, api_key=secret, tls=tls) as client:
        assert client.describe().models
    with Client(server.address, tls=tls) as client, pytest.raises(midas.UnauthenticatedError, match="api_key"):
        client.session()
    with Client(server.address, tls=cert, timeout=0.3) as client, pytest.raises(midas.UnavailableError, match="tls"):
        client.describe()
