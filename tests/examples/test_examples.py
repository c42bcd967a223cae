import io
import wave

import pytest

from examples import booking_call, from_wav, socialbot
from examples.booking_call import Speech
from midas_server import Tagger


@pytest.fixture(params=["in process", "server"])
def where(request):
    return [] if request.param == "in process" else ["--server", request.getfixturevalue("server").address]


def test_acts_form_as_the_wav_is_recognised(where, capsys):
    from_wav.main(where)
    *interims, final = capsys.readouterr().out.splitlines()
    assert len(set(interims)) > 2
    assert all(line.startswith("interim") for line in interims)
    assert final.startswith("final")
    assert "talk about dogs" in final
    assert "yes_no_question" in final


def test_a_wav_of_another_kind_is_refused(tmp_path):
    with wave.open(str(tmp_path / "stereo.wav"), "wb") as audio:
        audio.setparams((2, 2, 44_100, 0, "NONE", ""))
    with pytest.raises(SystemExit, match=r"stereo\.wav: it is not mono"):
        list(from_wav.tenths_of_a_second(tmp_path / "stereo.wav"))


def test_the_socialbot_takes_the_ending_first_then_the_priority_order(where, capsys, monkeypatch):
    turns = ["yes i do", "", "no what do you think about jazz", "thanks i have to go now goodbye", "never read"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(turns)))
    socialbot.main(where)
    assert [line[5:] for line in capsys.readouterr().out.splitlines() if line.startswith("bot:")] == [
        socialbot.GREETING,
        socialbot.ANSWERS["yes"],
        "Sorry, I didn't catch that.",
        socialbot.REPLIES["opinion_question"],
        socialbot.GOODBYE,
    ]


def test_the_booking_call(where, capsys):
    booking_call.main(where)
    lines = capsys.readouterr().out.splitlines()
    decisions = [line.partition("[")[2].rstrip("]") for line in lines if line.startswith("caller:")]
    assert decisions == ["back-channel: the bot talks on", "barge-in", "qualified", "timeout", "yes"]
    assert lines[-1].endswith("Booked for Friday. Goodbye!")


@pytest.mark.parametrize("reply", ["", "definitely not", "i'm not sure", "yes but make it friday"])
def test_nothing_is_booked_without_a_plain_yes(reply):
    with Tagger() as tagger, tagger.session() as session:
        assert booking_call.book(booking_call.Call(session, [Speech(reply)])) is None
