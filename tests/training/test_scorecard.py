import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from midas import InvalidInputError, ScoredAct, Segment, Turn
from midas_training import evaluation, measures, scorecard, sources
from midas_training.examples import Example
from midas_training.scorecard import meetings, segments, signals
from tests.training import miniature
from tests.training.miniature import train

label_sets = st.sets(st.sampled_from("abcd"), min_size=1, max_size=2)
HEADER = "bot\tuser\tover_bot\tsignal\texpected\n"


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(label_sets, label_sets), min_size=1, max_size=12))
def test_f1_agrees_with_scikit_learn(pairs):
    true, predicted = zip(*pairs, strict=True)
    matrices = [MultiLabelBinarizer(classes=list("abcd")).fit_transform(each) for each in (true, predicted)]
    figures = measures.with_interval("f1", [measures.row_f1(*pair) for pair in pairs])
    assert figures["f1"] == pytest.approx(100 * f1_score(*matrices, average="samples"), abs=0.01)
    assert figures["low"] <= figures["f1"] <= figures["high"]
    expected = dict(zip("abcd", f1_score(*matrices, average=None, zero_division=0), strict=True))
    for label, each in measures.by_label(true, predicted).items():
        assert each["f1"] == pytest.approx(100 * expected[label], abs=0.01)


def test_the_interval_is_two_standard_errors_wide_on_each_side():
    figures = measures.with_interval("f1", [0, 1] * 200)
    assert figures["high"] - figures["low"] == pytest.approx(2 * 1.96 * 2.5, abs=1)


def test_calibration_error_weighs_bins_by_size():
    bins = measures.reliability([1.0, 0.9, 0.95, 0.2], [True, False, True, False])
    assert measures.calibration_error(bins) == pytest.approx((3 * (0.95 - 2 / 3) + 0.2) / 4, abs=1e-4)


def test_a_row_takes_the_predicted_segment_that_overlaps_it_most():
    found = [Segment("no let's", 0, 8, [ScoredAct("a", 1)]), Segment("talk about dogs", 9, 24, [ScoredAct("b", 1)])]
    rows = evaluation.turn_rows("", ["no", "let's talk about dogs"], [["x"], ["y"]], Turn("", found))
    assert [row.predicted for row in rows] == [("a",), ("b",)]


def test_boundaries_are_counted_with_and_without_the_last():
    model = SimpleNamespace(segmenter=SimpleNamespace(split=lambda turns: [[1, 2, 4], [2]]))
    figures = segments.score(model, [["a", "b c", "d"], ["e f"], []])
    assert (figures["inside"]["f1"], figures["with_last"]["f1"]) == (50, 75)


def test_an_ending_that_depends_on_the_bot_is_asked_over_it():
    rows = [Example("", "", ("a",), signals={"ending": True, "ending_over_bot": over}) for over in (True, False)]
    assert [case[2:] for case in signals.cases(rows, "ending")] == [(True, False), (False, True)]


def test_the_rules_learn_from_their_lessons():
    lessons = [(("mhm",), False), (("mhm", "right"), False), (("right",), False), (("no",), True)] * 3
    lessons += [(("no",), False), (("i", "see", "it"), True)] * 2
    interrupts = meetings.back_channel_rule(lessons)
    assert [interrupts(words) for words in [("right", "mhm"), ("no",), ("mhm", "wait")]] == [False, True, True]
    assert [meetings.word_count_rule(lessons)(("a",) * count) for count in (2, 3)] == [False, True]
    finished = meetings.last_word_rule([(("to", "the"), False), (("the", "end"), True)] * 3)
    assert [finished(words) for words in [("at", "the"), ("the", "sea")]] == [False, True]


def test_a_broken_scenario_names_its_line(tmp_path):
    (path := tmp_path / "scenarios.tsv").write_text(f"{HEADER}Hi?\tno\tfalse\tanswer\tno\nHi?\tno\tfalse\tmood\ttrue\n")
    with pytest.raises(InvalidInputError, match="line 3"):
        signals.read_cases(path)


def test_the_command_scores_held_out_and_development_rows(tmp_path, monkeypatch):
    data, packed = miniature.write_data(tmp_path / "data"), miniature.write_packed(tmp_path / "packed")
    cases = [f"Do you have a dog?\tyes\tfalse\tanswer\t{expected}\n" for expected in ("yes", "no")]
    (data / "scenarios.tsv").write_text(HEADER + "".join(cases))
    for module in (scorecard, sources):
        monkeypatch.setattr(module, "DATA", packed)
    card = json.loads(train("scorecard", data, "--json").stdout)
    assert card["acts"]["human"]["segments_given"]["rows"] == card["circa"]["rows"] == 2
    assert card["acts"]["human"]["after_history"] == card["acts"]["human"]["segments_given"]
    assert card["scenarios"]["scenarios.tsv"]["all"]["accuracy"] == 50
    assert card["boundaries"]["mrda"]["inside"]["true"] == 3
    assert card["meetings"]["finished"]["rows"] == 12

    for path in packed.glob("held_out/*"):
        path.unlink()
    result = train("scorecard", data, "--development")
    assert "socialbot, raw_turns" in result.stdout
