"""Callers who misbehave, or whose session is damaged. Each asserts what the protocol promises."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import grpc
import pytest

from midas import MidasError, SessionAbortedError, SessionNotFoundError
from midas.v1 import dialog_acts_pb2 as pb
from midas.v1.dialog_acts_pb2_grpc import DialogActsStub
from midas_server.stores import STAMP_BYTES, key_of
from tests.client.proxy import Proxy
from tests.conftest import eventually
from tests.server.events import commit, end, interim

FAULTS = ("streams_race", "client_never_reads", "client_vanishes", "session_corrupted")


def streams_race(clients, store, chance):
    """The later stream gets the session. The earlier is told so, and none of its turns lands after that."""
    name, ours = uuid.uuid4().hex, [f"second caller {number}" for number in range(5)]
    clients = chance.sample(clients, 2)
    first = clients[0].session(name)
    first.user("first caller")

    def talk_on():
        with pytest.raises(SessionAbortedError):
            eventually(lambda: not first.user("first caller"))

    with ThreadPoolExecutor() as pool:
        loser = pool.submit(talk_on)
        with clients[1].session(name) as second:
            numbers = [second.user(words).number for words in ours]
        loser.result()
    stored = _turns(clients[0], name)
    assert stored[-5:] == list(zip(numbers, ours, strict=True))
    assert numbers == list(range(numbers[0], numbers[0] + 5))
    assert {text for _, text in stored[:-5]} <= {"first caller"}


def client_never_reads(clients, store, chance):
    """The server stops taking its turns. When it does read, it gets each result once."""
    name, words, turns = uuid.uuid4().hex, "tell me more " + "." * 2_000, 3_000
    requests = [pb.ConverseRequest(open=pb.OpenSession(session_id=name))]
    requests += [pb.ConverseRequest(events=[commit(words), end()])] * turns
    seen = [0]

    def stalled():
        with suppress(SessionNotFoundError):
            seen.append(clients[0].get_session(name).turn)
        return len(seen) > 60 and seen[-1] == seen[-60] > 1

    with grpc.insecure_channel(clients[0].address, [("grpc.http2.bdp_probe", 0)]) as channel:
        stream = DialogActsStub(channel).Converse(iter(requests), timeout=60)
        eventually(stalled)
        assert seen[-1] < turns
        finals = (each.result.turn for each in stream if each.result.final)
        assert list(islice(finals, seen[-1] + 50)) == list(range(1, seen[-1] + 51))
    clients[0].delete_session(name)


def client_vanishes(clients, store, chance):
    """It goes silent in mid-turn, with no FIN. Its ended turn stays, and its open one is never ended."""
    name, gone = uuid.uuid4().hex, threading.Event()

    def requests():
        events = [commit("hello there"), end(), interim("never fini")]
        yield pb.ConverseRequest(open=pb.OpenSession(session_id=name), events=events)
        gone.wait(60)

    with Proxy(chance.choice(clients).address) as proxy, grpc.insecure_channel(proxy.address) as channel:
        stream = DialogActsStub(channel).Converse(requests(), timeout=60)
        next(each for each in stream if each.stored.seq)
        proxy.losing_requests = proxy.losing_replies = True
        with clients[0].session(name, "resume") as session:
            session.user("i am back")
    gone.set()
    assert _turns(clients[0], name) == [(1, "hello there"), (2, "i am back")]


def session_corrupted(clients, store, chance):
    """A live stream mends it. Without one it is refused by name, until it is deleted."""
    client, name = chance.choice(clients), uuid.uuid4().hex

    def corrupt():
        redis = store.holder(key := key_of("", name))
        value = redis.get(key)
        redis.set(key, chance.choice([chance.randbytes(200), value[: chance.randrange(STAMP_BYTES, len(value) - 2)]]))

    with client.session(name) as session:
        session.user("hello there")
        eventually(lambda: _turns(client, name))
        corrupt()
        session.user("are you there")
    assert _turns(client, name) == [(1, "hello there"), (2, "are you there")]
    corrupt()
    with pytest.raises(MidasError, match="damaged"), client.session(name):
        pass
    assert client.delete_session(name)
    assert client.tag_turn(name, "hello again").number == 1


def _turns(client, name):
    return [(each.result.number, each.text) for each in client.get_session(name).history]
