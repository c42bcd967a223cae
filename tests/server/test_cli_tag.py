import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner

from midas import Act
from midas_server.cli import main

MIDAS = [sys.executable, "-c", "from midas_server.cli import main; main()"]
CALL = {"turns": [{"speaker": "bot", "text": "Do you have a dog?"}, {"speaker": "user", "text": "Yeah! Do you?"}]}
LINE = json.dumps(CALL) + "\n"


def midas(*arguments, typed=None):
    return CliRunner().invoke(main, list(map(str, arguments)), typed, catch_exceptions=False)


@pytest.fixture
def calls(tmp_path):
    (path := tmp_path / "calls.jsonl").write_text(LINE * 3)
    return path


def test_help_lists_the_commands_and_version_prints():
    assert {"serve", "tag", "try"} <= set(midas("--help").stdout.split())
    assert "version" in midas("--version").stdout


def test_one_turn_as_json_equals_the_same_turn_in_a_file():
    turn = json.loads(midas("tag", "--bot", "Do you have a dog?", "Yeah! Do you?", "--json").stdout)
    assert json.loads(midas("tag", "--input", "-", typed=LINE).stdout) == {"turns": [CALL["turns"][0], turn]}
    assert [(each["text"], each["start"], each["end"]) for each in turn["segments"]] == [
        ("Yeah!", 0, 5),
        ("Do you?", 6, 13),
    ]
    assert turn["acts"] == ["yes_no_question", "positive_answer"]
    assert set(turn["signals"]) == {"answer", "answer_scores", "interrupts", "finished", "ending"}


def test_the_table_shows_text_as_text():
    shown = midas("tag", "--all-scores", "[red]:dog:\x1b[2J").stdout
    assert r"[red]:dog:\x1b[2J" in shown
    assert {*Act, "acts", "signals"} <= set(shown.split())


def test_blank_text_is_silence():
    assert "Silence" in midas("tag", "").stdout
    assert json.loads(midas("tag", " ", "--json").stdout)["segments"] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either TEXT"),
        (["hi", "--input", "-"], "either TEXT"),
        (["--bot", "hi", "--input", "-"], "go with TEXT"),
        (["hi", "--output", "-"], "goes with --input"),
        (["hi", "--model", "nowhere"], "nowhere is not a model folder"),
        (["--input", "nowhere"], "can't read nowhere"),
        (["--input", "-", "--output", "nowhere/out"], "can't write nowhere/out"),
    ],
)
def test_mistakes_get_a_clear_error(arguments, cause):
    result = midas("tag", *arguments)
    assert result.exit_code != 0
    assert cause in result.stderr.splitlines()[-1]


def test_other_keys_pass_through_and_output_is_input():
    turns = [
        {"speaker": "Assistant", "text": "<speak>Ready?</speak>", "at": 0.1},
        {"speaker": "user", "segments": ["yes i", "am"], "id": 2**70 + 1},
        {"speaker": "user", "text": " 😀  why?  Tell me ", "over_bot": True},
        {"speaker": "user", "text": ""},
    ]
    call = {"id": -(10**30), "note": "\ud83d é", "turns": turns, "more": {"a": [None]}}
    first = midas("tag", "--input", "-", typed=json.dumps(call)).stdout
    tagged = json.loads(first)
    assert tagged | {"turns": turns} == call
    assert [each["text"] for each in tagged["turns"][1]["segments"]] == turns[1].pop("segments")
    assert all(given.items() <= found.items() for given, found in zip(turns, tagged["turns"], strict=True))
    assert midas("tag", "--input", "-", typed=first).stdout == first


@pytest.mark.parametrize("broken", ['{"turns": [', LINE.replace("user", "alice").strip()])
def test_all_before_a_broken_line_is_written(calls, broken):
    calls.write_text(f"{LINE * 2000}\n{broken}\n{LINE}")
    result = midas("tag", "--input", calls, "--output", out := calls.with_name("out"))
    assert result.exit_code == 1
    assert result.stderr.startswith(f"Error: {calls}, line 2002: ")
    assert result.stderr.count("\n") == 1
    assert sum("acts" in json.loads(line)["turns"][1] for line in out.read_text().splitlines()) == 2000


def test_the_input_is_never_overwritten(calls):
    (link := calls.with_name("link")).symlink_to(calls)
    assert "is the input file" in midas("tag", "--input", calls, "--output", link).stderr
    with calls.open() as stdin, calls.open("a") as stdout:
        run = subprocess.run([*MIDAS, "tag", "--input", "-"], stdin=stdin, stdout=stdout, stderr=subprocess.PIPE)
    assert b"is the input file" in run.stderr
    assert calls.read_text() == LINE * 3


def test_a_pipe_is_answered_line_by_line_and_may_close():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*MIDAS, "tag", "--input", "-"], text=True, bufsize=1, **pipes) as process:
        for _ in range(2):
            process.stdin.write(LINE)
            assert json.loads(process.stdout.readline())["turns"][1]["acts"]
        process.stdout.close()
        process.stdin.write(LINE)
        assert process.stderr.read() == ""


def test_progress_shows_on_a_terminal_and_stays_out_of_the_output(calls):
    screen, terminal = pty.openpty()
    run = subprocess.run([*MIDAS, "tag", "--input", calls], stdout=subprocess.PIPE, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as lines, suppress(OSError):
        for line in lines:
            shown += line
    assert b"3 conversations" in shown
    assert len([json.loads(line) for line in run.stdout.splitlines()]) == 3


def test_try_tags_the_users_side():
    result = midas("try", typed="Do you have a dog?\nyeah\n/what\n/over wait\n/new\n\nthank you\n")
    assert result.exit_code == 0
    first, _, last = (line.split()[1:] for line in result.stdout.splitlines() if line.startswith("acts"))
    assert (first, last) == (["positive_answer"], ["thanks"])
