import pytest

from midas import InvalidInputError
from midas_server.model.context import Said
from midas_server.model.manifest import SHIPPED
from midas_server.model.model import Job, Model
from midas_training import adapt
from midas_training.labelled import LabelledTurn


def exchange(bot, *segments, label=None):
    labels = ((label,) if label else (),) * len(segments)
    return [LabelledTurn("bot", (bot,), ((),), 1), LabelledTurn("user", segments, labels, 1)]


def test_a_house_convention_is_learnt_and_the_rest_is_kept(tmp_path, monkeypatch):
    for name, smaller in {"_DRIFT_TURNS": 200, "_ENOUGH": 600, "_LEAST_REPLAY": 1000}.items():
        monkeypatch.setattr(adapt, name, smaller)
    colours, things = ["red", "blue", "green", "amber", "white"], ["light", "lamp", "bar", "dot", "sign", "ring"]
    logs = [
        exchange("What does the router show?", f"the {thing} is {colour}", label="complaint")
        for colour in colours
        for thing in things
    ]
    logs += [exchange("Go on.", *["and then"] * 20), exchange("Is it on?", "")]
    report = adapt.adapt(logs, SHIPPED, tmp_path / "ours")

    assert report["held_out"]["before"]["rows"] == 6
    assert report["held_out"]["before"]["f1"] < 50 < report["held_out"]["after"]["f1"]
    assert min(report["unchanged_on_replay_rows"].values()) > 85
    model = Model(tmp_path / "ours", "cpu")
    assert model.manifest.scores == report
    [turn] = model.tag([Job((("yeah", 1.0),), model.context([Said("bot", "Do you have a dog?")]))])
    assert (turn.acts, turn.signals.answer) == (["positive_answer"], "yes")


@pytest.mark.parametrize(
    ("logs", "cause"),
    [
        ([exchange("Hi.", "hello", label="opening"), exchange("Hi.", "hello")], "two conversations"),
        ([exchange("Hi.", "hello", label="greeting")], "a.csv, line 1: 'greeting'"),
        ([exchange("Hi.", "hello", label="opening")] * 2, "already exists"),
    ],
)
def test_refusals_change_nothing(tmp_path, logs, cause):
    (tmp_path / "notes").touch()
    with pytest.raises(InvalidInputError, match=cause):
        adapt.adapt(logs, SHIPPED, tmp_path, "a.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
