"""The stored format, and who may take a session from whom."""

import pytest

from midas import InvalidInputError, SessionAbortedError
from midas.v1 import dialog_acts_pb2 as pb
from midas_server.history import SAID, Entry, History
from midas_server.limits import Limits
from midas_server.records import Claim, DamagedError, Record, read_checkpoint, retake, take, tombstone

# Sessions in this format are in users' stores: these bytes must never change.
VERSION_1 = bytes.fromhex(
    "0a0d0a03626f7412064120646f673f0a5a0a04757365721a4f0802100318013204796561683a200a0479656168180422160a0f706f7369"
    "746976655f616e73776572150000403f420f706f7369746976655f616e737765724a0e080112050d0000803f1d0000003f220174100218"
    "042005280132050a017110033a110a0173100a1a01632014281e30013a01627801"
)


def test_version_1_opens_and_is_written_the_same():
    claim, history = record = Record.decode(VERSION_1)
    assert claim == Claim("s", 10, "c", 20, 30, True, ("b",))
    assert history[1:] == (SAID, 4, 5, 1, (("q", 3),))
    assert history.said() == [("bot", "A dog?"), ("user", "yeah")]
    result = history.repeat(history.turn_with_id("t"), 0)
    assert (result.turn, result.segments[0].acts[0].score, result.signals.answer) == (2, 0.75, pb.ANSWER_YES)
    assert record.encode() == VERSION_1


def test_bytes_cut_anywhere_are_damaged_not_a_shorter_session():
    for length in range(len(VERSION_1)):
        with pytest.raises(DamagedError):
            Record.decode(VERSION_1[:length])


def test_a_later_format_is_named():
    with pytest.raises(DamagedError, match="format 2"):
        Record.decode(VERSION_1[:-1] + b"\2")


@pytest.mark.parametrize(
    "fields",
    [
        {"checkpoint": b"\xff\xff"},
        {"session_id": "other"},
        {"client_id": "other"},
        {"checkpoint": Record(Claim("s", 1, "c", 1, 2**64 - 1), History()).encode()},
        {"checkpoint": Record(Claim("s", 1, "c", 1, 1), History((Entry.of_bot("x" * 20_000),))).encode()},
        {"checkpoint": Record(Claim("s", 1, "c", 1, 1), History((Entry.of_bot("x"),) * 1_000)).encode()},
    ],
)
def test_a_checkpoint_is_checked(fields):
    good = {"session_id": "s", "client_id": "c", "owner_token": "t", "checkpoint": VERSION_1}
    assert read_checkpoint(pb.OpenSession(**good), Limits())
    with pytest.raises(InvalidInputError):
        read_checkpoint(pb.OpenSession(**good | fields), Limits())


def test_a_reconnect_takes_whichever_is_further_on():
    early = take(None, "s", "a")
    late = early._replace(history=History(seq=9))
    for held, checkpoint in [(early, late), (late, early), (None, late), (late, None)]:
        assert retake(held, checkpoint, "a").history.seq == 9


def test_a_reconnect_beats_an_older_client_but_no_newer_one_and_no_deletion():
    first = take(None, "s", "a")
    second = take(first, "s", "b")
    assert retake(first, second, "b").claim.client_id == "b"
    deleted = tombstone(first, "s")
    reconnected = retake(None, first, "a")  # later than all the others, while the store was away
    for held in (second, deleted, take(deleted, "s", "c")):
        with pytest.raises(SessionAbortedError):
            retake(held, reconnected, "a")
