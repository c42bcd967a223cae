import json
import math
import random
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from midas_client.load import Load, Report, Targets, builtin_conversations, measure, runs, search, speech
from midas_client.load.cli import main
from midas_client.load.tally import Histogram, Tally
from tests.client.proxy import Proxy
from tests.conftest import free_port

BRIEF = ["--duration", "0.6", "--warmup", "0.1", "--speed", "10"]


def midas_load(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_speech_pace_on_built_in_conversations(server):
    run = midas_load("--target", server.address, "--calls", 6, "--processes", 2, "--call-turns", 1, "--json", *BRIEF)
    report = json.loads(run.stdout)
    assert (run.exit_code, report["failures"]) == (0, [])
    for latency in (report["finals_ms"], report["interims_ms"]):
        assert 0 < latency["p50"] <= latency["p95"] <= latency["p99"] <= latency["worst"]


def test_a_missed_target_fails_and_the_plot_is_drawn(server, tmp_path):
    file, plot = tmp_path / "calls.jsonl", tmp_path / "load.png"
    file.write_text('{"turns": [{"speaker": "Agent", "text": "So?"}, {"speaker": "Caller", "segments": ["a", "b"]}]}')
    options = "--input", file, "--flat-out", "--calls", "1,2", "--p99-ms", 0, "--plot", plot
    run = midas_load("--target", server.address, *options, *BRIEF)
    assert run.exit_code == 1
    assert "2 calls FAILED: p99 of finals" in run.stdout
    assert "only 1 different turns" in run.stdout
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_what_cannot_run_says_why(server, tmp_path):
    broken, empty = tmp_path / "broken.jsonl", tmp_path / "empty.jsonl"
    broken.write_text("\n{")
    empty.write_text("")
    (stranger := tmp_path / "stranger.jsonl").write_text('{"turns": [{"speaker": "usr", "text": "hi"}]}')
    for options, cause in [
        (["--input", broken], "line 2"),
        (["--input", empty], "no conversation"),
        (["--input", stranger], "speaker"),
        (["--duration", "nan"], "duration"),
        (["--calls", "3,x"], "--calls"),
        (["--model", "absent"], "no such model"),
        (["--plot", tmp_path / "absent" / "load.png"], "folder"),
        (["--target", f"127.0.0.1:{free_port()}", "--timeout", 0.2], "unavailable"),
    ]:
        run = midas_load("--target", server.address, *options)
        assert (run.exit_code, cause in run.stderr) == (2, True), run.stderr


def test_a_stalled_server_cannot_hide_its_stall(start_server):
    server, signals = start_server(), [signal.SIGSTOP, None, signal.SIGCONT]

    def stall(*_):
        if signals and (number := signals.pop(0)):
            server.process.send_signal(number)

    load = Load(server.address, calls=2, duration=2, warmup=0, turn_every=0.05, interim_rate=0)
    report = measure(load, on_progress=stall)
    assert report.passed
    assert report.turns > 60  # they were sent on schedule, answered or not
    assert report.finals_ms.p95 > 500


def test_turns_with_no_result_are_counted(server):
    with Proxy(server.address) as proxy:
        load = Load(proxy.address, calls=1, duration=1, warmup=0, flat_out=True, timeout=0.7)
        report = measure(load, on_progress=lambda *_: setattr(proxy, "losing_requests", True))
    assert report.missing
    assert "no final result" in report.failures[0]


@pytest.mark.parametrize(("capacity", "start"), [(0, 10), (3, 100), (437, 100), (10**6, 100)])
def test_search_closes_in_on_the_capacity(monkeypatch, capacity, start):
    def run(load, conversations, targets, on_progress):
        tally = Tally()
        tally.finals.add(0.01 if load.calls <= capacity else 1)
        tally.counts["turns"] = 1
        return Report.of(load, targets, tally, 1)

    monkeypatch.setattr(runs, "measure", run)
    found = search(Load(calls=start), None, Targets(p99_ms=25), most_calls=1000)
    assert 0.95 * min(capacity, 1000) <= found.most_calls <= min(capacity, 1000)
    assert len(found.runs) < 10


def test_a_busy_or_late_generator_says_so():
    late = Tally()
    late.lag.add(0.05)
    for tally, expected in [(Tally(cpu=0.3), False), (Tally(cpu=0.95), True), (late, True)]:
        assert ("bottleneck" in "".join(Report.of(Load(), Targets(), tally, 1).warnings)) == expected


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.floats(1e-5, 100), min_size=1), st.sampled_from([0.5, 0.95, 0.99, 1]))
def test_quantiles_are_at_most_one_percent_high(times, share):
    whole, half = Histogram(), Histogram()
    for index, seconds in enumerate(times):
        (whole if index % 2 else half).add(seconds)
    whole.merge(half)
    exact = sorted(times)[math.ceil(share * len(times)) - 1]
    assert exact * 0.999999 <= whole.quantile(share) <= exact * 1.010001


@pytest.mark.parametrize("right_last", [0, 1])
def test_interims_grow_and_are_revised(right_last):
    text = "i would like a table for four people on friday"
    ahead, heard = zip(*speech.interims(text, Load(right_last=right_last), random.Random(1)), strict=True)
    assert len(heard) == 20
    assert ahead[0] - ahead[1] == pytest.approx(0.2)
    assert 0 < sum(not text.startswith(each) for each in heard) < 10
    assert (heard[-1] == text) == right_last


def test_built_in_conversations_vary():
    said = [turn.text for each in builtin_conversations(500) for turn in each if turn.speaker == "user"]
    assert len(set(said)) > len(said) / 3


def test_a_generator_that_dies_at_start_is_an_error_however_large_its_scripts(server, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "from midas.conversation import Utterance\n"
        "from midas_client.load import Load, measure\n"
        "assert __name__ == '__main__'\n"
        f"measure(Load({server.address!r}), [[Utterance('user', f'turn {{n}}')] for n in range(50_000)])\n"
    )
    run = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=60)
    assert "a generator process ended before its run did" in run.stderr
