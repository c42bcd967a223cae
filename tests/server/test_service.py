"""The protocol as a client in any language meets it, on real servers and a real Redis."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from midas.v1 import dialog_acts_pb2 as pb
from midas_server.stores import key_of
from tests.conftest import Server, eventually
from tests.server.events import Call, bot, commit, connected, end, http, interim, metric, nbest

DOG = bot("Do you have a dog?")


@pytest.fixture
def stub(server):
    with connected(server) as stub:
        yield stub
    assert "internal error" not in server.log()


@pytest.fixture(scope="module")
def other(tmp_path_factory, redis_server):
    """A second server on the same Redis."""
    second = Server(tmp_path_factory.mktemp("second"), "--redis", redis_server.url)
    with connected(second) as stub:
        yield stub
    second.kill()


@pytest.fixture
def id():
    return uuid.uuid4().hex


def texts(stub, id):
    return [each.text for each in stub.GetSession(pb.GetSessionRequest(session_id=id)).history]


def reconnect(stub, call, client_id, checkpoint):
    fields = {"session_id": call.opened.session_id, "owner_token": call.opened.owner_token}
    return Call(stub).send(open=pb.OpenSession(client_id=client_id, checkpoint=checkpoint, **fields))


def test_one_request_and_a_half_close_is_a_whole_call(stub, id):
    request = pb.ConverseRequest(open={"session_id": id}, events=[DOG, commit("yeah"), end(), commit("not ended")])
    opened, result, *_, stored = stub.Converse(iter([request]))
    assert (opened.opened.turn, result.result.acts, stored.stored.seq) == (1, ["positive_answer"], 3)
    assert texts(stub, id) == ["Do you have a dog?", "yeah"]


def test_a_provisional_names_its_event_and_stored_stops_short_of_the_open_turn(stub):
    call = Call(stub).open(all_scores=True).send(DOG, interim("yeah", seq=7))
    result = call.next("result")
    assert (result.seq, result.turn, result.final, len(result.segments[0].scores)) == (7, 1, False, 23)
    assert call.flush().seq == 1


def test_a_cancelled_stream_ends_no_turn(stub, id):
    call = Call(stub).open(id).send(DOG, interim("yeah"))
    call.next("result")
    call.responses.cancel()
    assert Call(stub).open(id).opened.turn == 1


@pytest.mark.parametrize(
    ("request_", "code", "cause"),
    [
        ({"events": [commit([("private", float("nan"))])]}, StatusCode.INVALID_ARGUMENT, "confidence"),
        ({"events": [commit("private " * 3_000)]}, StatusCode.OUT_OF_RANGE, "text_characters"),
        ({"events": [end()] * 10_001}, StatusCode.OUT_OF_RANGE, "events_per_request"),
        ({"events": [pb.Event(commit={"speaker": "private"})]}, StatusCode.INVALID_ARGUMENT, "speaker"),
        ({"open": {}}, StatusCode.INVALID_ARGUMENT, "open already"),
    ],
)
def test_bad_input_ends_the_stream_and_loses_nothing_before_it(stub, other, id, request_, code, cause):
    call = Call(stub).open(id).send(commit("hello"), end())
    call.send(*request_.get("events", []), open=request_.get("open"))
    assert call.next("result").text == "hello"
    status, details = call.ending()
    assert (status, cause in details, "private" in details) == (code, True, False)
    assert texts(other, id) == ["hello"]


@pytest.mark.parametrize(
    ("first", "code"),
    [
        ({}, StatusCode.INVALID_ARGUMENT),
        ({"open": {"mode": 9}}, StatusCode.INVALID_ARGUMENT),
        ({"open": {"mode": pb.OPEN_MODE_RESUME, "session_id": "never made"}}, StatusCode.NOT_FOUND),
        ({"open": {"model": "no such"}}, StatusCode.FAILED_PRECONDITION),
        ({"open": {"session_id": "x" * 257}}, StatusCode.OUT_OF_RANGE),
    ],
)
def test_a_stream_that_cannot_open(stub, first, code):
    assert Call(stub).send(DOG, **first).ending()[0] == code


def test_a_reconnect_to_another_server_applies_each_event_once(stub, other, id):
    events = [bot("Do you have a dog?", seq=1), commit("yeah", seq=2, turn=1), end(seq=3, turn=1)]
    first = Call(stub).open(id, client_id="a").send(*events)
    first.flush()
    second = reconnect(other, first, "a", first.opened.checkpoint)
    assert second.next("opened").applied_seq == 3
    again = second.send(*events).next("result")
    assert (again.duplicate, again.acts) == (True, ["positive_answer"])
    assert first.send(flush=True).ending()[0] == StatusCode.ABORTED
    assert texts(other, id) == ["Do you have a dog?", "yeah"]


def test_a_newer_client_wins_for_good(stub, other, id):
    old = Call(stub).open(id, client_id="a")
    new = Call(other).open(id, client_id="b")
    assert old.send(commit("from the old one"), end()).ending()[0] == StatusCode.ABORTED
    assert reconnect(stub, old, "a", old.opened.checkpoint).ending()[0] == StatusCode.ABORTED
    never_opened = Call(stub).send(open=pb.OpenSession(session_id=id, client_id="a"))
    assert never_opened.ending()[0] == StatusCode.ABORTED
    new.user("from the new one")
    new.flush()
    assert texts(stub, id) == ["from the new one"]


def test_a_create_whose_reply_was_lost_can_be_repeated(stub, id):
    opened = [Call(stub).open(id, client_id="a", mode=pb.OPEN_MODE_CREATE).opened for _ in range(2)]
    assert [each.resumed for each in opened] == [False, False]


def test_deletion_leaves_no_words_and_nothing_brings_them_back(stub, other, redis_server, id):
    call = Call(stub).open(id, client_id="a")
    call.user("private")
    checkpoint = call.flush().checkpoint
    assert other.DeleteSession(pb.DeleteSessionRequest(session_id=id)).existed
    assert call.send(commit("private too"), end()).ending() == (StatusCode.ABORTED, "the session was deleted")
    assert reconnect(stub, call, "a", checkpoint).ending()[0] == StatusCode.ABORTED
    assert b"private" not in redis_server.client.get(key_of("", id))
    assert 0 < redis_server.client.ttl(key_of("", id)) <= 3_600


def test_a_sensitive_turn_reaches_neither_redis_nor_the_checkpoint(stub, redis_server, id):
    call = Call(stub).open(id).send(interim("4111"), commit("4111 1111"), end(sensitive=True))
    assert call.next("result", lambda result: result.final).text == "4111 1111"
    assert (
        b"4111" not in call.flush().checkpoint + redis_server.client.get(key_of("", id)).replace(id.encode(), b"")[48:]
    )


def test_what_redis_lost_is_written_again(stub, other, redis_server, id):
    call = Call(stub).open(id, client_id="a")
    call.user("one")
    call.flush()
    redis_server.client.delete(key_of("", id))
    call.user("two")
    checkpoint = call.flush().checkpoint
    assert texts(other, id) == ["one", "two"]
    redis_server.client.set(key_of("", id), b"damaged")
    assert reconnect(other, call, "a", checkpoint).next("opened").turn == 3


def test_a_damaged_session_is_refused_until_it_is_deleted(stub, redis_server, id):
    redis_server.client.set(key_of("", id), b"damaged" * 20)
    assert Call(stub).send(open={"session_id": id}).ending()[0] == StatusCode.DATA_LOSS
    assert stub.DeleteSession(pb.DeleteSessionRequest(session_id=id)).existed
    assert not Call(stub).open(id).opened.resumed


def test_unary_turns_that_race_across_servers_all_land(stub, other, id):
    def tag(number):
        request = pb.TagTurnRequest(session_id=id, alternatives=nbest(f"turn {number % 20}"), turn_id=str(number % 20))
        return (stub, other)[number % 3 % 2].TagTurn(request).result.turn

    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(tag, range(40)))
    assert (sorted(numbers[:20]), numbers[20:]) == (list(range(1, 21)), numbers[:20])
    assert len(texts(stub, id)) == 20


def test_tag_takes_segments_as_given(stub):
    turns = [{"speaker": "bot", "text": "Hi"}, {"speaker": "user", "segments": ["hello how", "are you"]}]
    [tagged] = stub.Tag(pb.TagRequest(conversations=[{"turns": turns}])).conversations
    assert not tagged.turns[0].HasField("result")
    assert [each.text for each in tagged.turns[1].result.segments] == ["hello how", "are you"]


def test_a_client_that_never_reads_is_held_back_and_harms_nobody(stub, id):
    sent = []

    def flood():
        yield pb.ConverseRequest(open={"session_id": id}, events=[commit("tell me more about it " * 200), end()])
        while len(sent) < 20_000:
            sent.append(None)
            yield pb.ConverseRequest(events=[end(turn=1)] * 200)

    def stalled():
        before = len(sent)
        for _ in range(20):
            reader.user("hello")
        return len(sent) == before > 0

    flooding, reader = stub.Converse(flood()), Call(stub).open()
    eventually(stalled)
    assert len(sent) < 20_000
    flooding.cancel()


def test_health_reflection_and_metrics(server, stub):
    with grpc.insecure_channel(server.address) as channel:
        assert "midas.v1.DialogActs" in ProtoReflectionDescriptorDatabase(channel).get_services()
        for name in ("", "midas.v1.DialogActs", "liveness"):
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name))
            assert reply.status == reply.SERVING
    before = metric(server, "midas_acts_total", act="positive_answer")
    Call(stub).open().user("yeah", DOG)
    assert metric(server, "midas_acts_total", act="positive_answer") == before + 1
    assert metric(server, "midas_latency_seconds_count", stage="store") > 0
    assert (http(server, "/livez"), http(server, "/readyz")) == ("", "")
    assert "dog" not in http(server, "/metrics") + server.log()


def test_messages_may_be_compressed_but_not_too_large(stub):
    assert stub.Describe(pb.DescribeRequest(), compression=grpc.Compression.Gzip).limits["message_bytes"] == 4 * 2**20
    request = pb.TagTurnRequest(session_id="compressed", alternatives=nbest("hello " * 100))
    assert stub.TagTurn(request, compression=grpc.Compression.Gzip).result.final
    for compression in (None, grpc.Compression.Gzip):
        with pytest.raises(grpc.RpcError) as refusal:
            stub.TagTurn(pb.TagTurnRequest(bot="x" * 5 * 2**20), compression=compression)
        assert refusal.value.code() == StatusCode.RESOURCE_EXHAUSTED


def test_bytes_that_are_not_a_request_harm_nobody(server, stub):
    with grpc.insecure_channel(server.address) as channel:
        converse = channel.stream_stream("/midas.v1.DialogActs/Converse")
        for requests in ([b"\xff\xff"], [pb.ConverseRequest(open={}).SerializeToString(), b"\xff\xff"]):
            with pytest.raises(grpc.RpcError) as refusal:
                list(converse(iter(requests)))
            assert refusal.value.code() == StatusCode.INVALID_ARGUMENT
    assert Call(stub).open().user("hello").final
