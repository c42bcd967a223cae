"""`midas serve` as an operator meets it: refusals at the start, faults, limits, workers and the drain."""

import os
import signal
import socket
import subprocess
import sys
import threading
import urllib.error
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from grpc import StatusCode

from midas import OverloadedError
from midas.v1 import dialog_acts_pb2 as pb
from midas_server.cpus import usable_cpus
from midas_server.overload import Overload
from tests.conftest import eventually, free_port
from tests.server.events import Call, bot, commit, connected, end, http, metric

PROBES = ("--metrics-listen", "127.0.0.1:0")


def refusal(*arguments, **env):
    command = [sys.executable, "-c", "from midas_server.cli import main; main()", "serve", "--listen", "127.0.0.1:0"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=60, env=os.environ | env)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--listen", "0.0.0.0:0"], "--insecure"),
        (["--listen", ":0", "--api-keys", "a" * 16], "needs TLS"),
        # These two pass that check, and fail the next, so nothing is bound.
        (["--listen", ":0", "--insecure", "--workers", "2"], "needs --redis"),
        (["--listen", ":0", "--tls-cert", "c", "--tls-key", "k", "--api-keys", "a", "--workers", "2"], "needs --redis"),
        (["--listen", "50051"], "HOST:PORT"),
        (["--tls-cert", "x.pem"], "--tls-key"),
        (["--model", "nowhere"], "not a model folder"),
    ],
)
def test_a_bad_setup_is_refused_with_the_reason(arguments, cause):
    assert cause in refusal(*arguments)


def test_options_come_from_the_environment_too():
    assert "more than one worker needs --redis" in refusal(MIDAS_WORKERS="2")


def test_a_taken_port_is_refused():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        assert "already in use" in refusal("--listen", f"127.0.0.1:{taken.getsockname()[1]}")


def test_an_unreachable_redis_is_named_without_its_password():
    port = free_port()
    said = refusal("--redis", f"redis://:hunter2@127.0.0.1:{port}", "--workers", "2")
    assert f"can't use Redis at 127.0.0.1:{port}" in said
    assert "hunter2" not in said


def test_while_redis_is_away_streams_go_on_and_catch_up(start_redis, start_server):
    redis = start_redis()
    server = start_server("--redis", redis.url, *PROBES)
    with connected(server) as stub:
        Call(stub).open("taken").user("mine")
        call = Call(stub).open("old", client_id="a").send(bot("Do you have a dog?"))
        checkpoint = call.flush().checkpoint
        redis.client.save()
        redis.kill()
        assert call.user("yeah").acts == ["positive_answer"]
        moved = Call(stub).open("old", client_id="a", owner_token=call.opened.owner_token, checkpoint=checkpoint)
        moved.user("two of them")
        assert Call(stub).send(open={"session_id": "unknown"}).ending()[0] == StatusCode.UNAVAILABLE
        gone = Call(stub).open("new", mode=pb.OPEN_MODE_CREATE)
        gone.user("hello")
        gone.responses.cancel()
        assert http(server, "/readyz") == ""
        redis.start()
        moved.flush()
        eventually(lambda: redis.client.exists("midas:session::new"))
        history = stub.GetSession(pb.GetSessionRequest(session_id="old")).history
    assert [each.text for each in history] == ["Do you have a dog?", "yeah", "two of them"]
    assert metric(server, "midas_store_errors_total") > 0
    assert "internal error" not in server.log()


def test_a_session_made_while_redis_was_frozen_does_not_overwrite_one_that_exists(start_redis, start_server):
    redis = start_redis()
    with connected(start_server("--redis", redis.url)) as stub:
        stub.TagTurn(pb.TagTurnRequest(session_id="s", alternatives=[{"text": "mine"}]))
        redis.freeze()
        call = Call(stub).open("s", mode=pb.OPEN_MODE_CREATE)
        call.user("not mine")
        redis.thaw()
        assert call.ending()[0] == StatusCode.ABORTED
        assert [each.text for each in stub.GetSession(pb.GetSessionRequest(session_id="s")).history] == ["mine"]


def test_sigterm_fails_readiness_moves_clients_and_stores_their_turns(start_server, server, redis_server):
    leaving = start_server("--redis", redis_server.url, "--drain-seconds", "2", *PROBES)
    with connected(leaving) as stub, connected(server) as other:
        call = Call(stub).open()
        leaving.process.terminate()
        call.next("go_away")
        with pytest.raises(urllib.error.HTTPError, match="503"):
            http(leaving, "/readyz")
        assert http(leaving, "/livez") == ""
        assert call.user("still here").final
        assert call.ending()[0] == StatusCode.UNAVAILABLE
        assert leaving.process.wait(30) == 0
        assert other.GetSession(pb.GetSessionRequest(session_id=call.opened.session_id)).turn == 2


def test_workers_share_a_port_and_their_metrics_and_are_replaced(start_server, redis_server):
    server = start_server("--redis", redis_server.url, "--workers", "2", *PROBES)

    def workers():
        return [each["worker"] for each in server.events() if each["message"] == "worker started"]

    def turns(count):
        for _ in range(count):
            with connected(server) as stub:
                Call(stub).open().user("hello")

    assert "already in use" in refusal("--listen", server.address, "--redis", redis_server.url, "--workers", "2")
    turns(10)
    assert (metric(server, "midas_turns_total"), metric(server, "midas_ready")) == (10, 2)
    os.kill(workers()[0], signal.SIGKILL)
    eventually(lambda: len(workers()) == 3 and metric(server, "midas_ready") == 2)
    turns(10)
    assert metric(server, "midas_turns_total") == 20
    assert server.stop() == 0
    assert sum(each["message"] == "stopped" for each in server.events()) == 2


def test_limits_on_streams_idleness_and_rate(start_server):
    server = start_server("--max-streams", "1", "--max-events-per-second", "100", env={"MIDAS_MAX_IDLE_SECONDS": "2"})
    with connected(server) as stub:
        assert stub.Describe(pb.DescribeRequest()).limits["streams"] == 1
        call = Call(stub).open()
        status, details = Call(stub).send(open={}).ending()
        assert (status, "limit streams" in details) == (StatusCode.RESOURCE_EXHAUSTED, True)
        call.send(*[commit("a"), end()] * 60).send(commit("slowed, not refused"), end())
        assert call.next("result", lambda result: result.turn == 61).text == "slowed, not refused"
        status, details = call.ending()
        assert (status, "idle_seconds" in details) == (StatusCode.DEADLINE_EXCEEDED, True)


def test_traces_join_the_callers_and_hold_no_words(start_server):
    pytest.importorskip("opentelemetry.sdk")
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=(0.05,), daemon=True).start()
        server = start_server("--otlp-endpoint", f"http://127.0.0.1:{collector.server_port}")
        with connected(server) as stub:
            Call(stub, [("traceparent", f"00-{'ab' * 16}-{'cd' * 8}-01")]).open("private").user("private")
        server.stop()
        collector.shutdown()
    spans = b"".join(received)
    assert all(each in spans for each in (b"DialogActs/Converse", b"midas.acts", b"\xab" * 16))
    assert b"private" not in spans


def test_overload_refuses_only_while_live_calls_keep_waiting():
    def period(wait, live):
        for _ in range(20):
            overload.observe(wait, live)
        overload.end_period()
        return overload.refusing

    overload = Overload(delay=0.1)
    assert [period(0.5, live=False) for _ in range(3)] == [False] * 3
    assert [period(0.5, live=True) for _ in range(2)] == [False, True]
    with pytest.raises(OverloadedError, match="delay_ms"):
        overload.admit()
    assert not period(0.01, live=True)


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "150000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_cpus_follow_the_containers_quota(tmp_path, monkeypatch, files, limited):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == (1 if limited else 64)
