import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas import Act, Answer
from midas.scheme import compatible, priority
from midas_server.model import decode
from midas_server.model.manifest import Thresholds

ACTS, THRESHOLDS = list(Act), Thresholds()


def logits(**chances):
    return [math.log(chances.get(answer, 1e-9)) for answer in Answer] + [0, 0, 9, -9]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"hold": 0.1}, ["hold"]),
        ({"positive_answer": 0.9, "task_command": 0.4}, ["positive_answer"]),
        ({"positive_answer": 0.9, "task_command": 0.5}, ["task_command", "positive_answer"]),
        ({"comment": 0.9, "statement_non_opinion": 0.8, "thanks": 0.7}, ["comment", "thanks"]),
        ({"other_answer": 0.9, "yes_no_question": 0.8}, ["other_answer"]),
    ],
)
def test_acts(scores, expected):
    assert [each.act for each in decode.acts([scores.get(act, 0) for act in Act], ACTS, THRESHOLDS)] == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=23, max_size=23))
def test_any_scores_give_one_or_two_compatible_acts_in_priority_order(scores):
    chosen = decode.acts(scores, ACTS, THRESHOLDS)
    assert len(chosen) in (1, 2)
    assert max(each.score for each in chosen) == max(scores)
    assert compatible(chosen[0].act, chosen[-1].act)
    assert chosen == sorted(chosen, key=lambda each: priority(each.act, each.score))


@pytest.mark.parametrize(
    ("alternatives", "answer"),
    [
        ([(logits(yes=0.9, no=0.1), 1)], "yes"),
        ([(logits(yes=0.6, none=0.4), 1)], "unsure"),
        ([(logits(no=0.6, none=0.4), 1)], "no"),
        ([(logits(no=0.52, yes=0.48), 1)], "unsure"),
        ([(logits(yes=1), 0.8), (logits(no=1), 0.2)], "unsure"),
        ([(logits(yes=1), 0.98), (logits(no=1), 0.02)], "yes"),
        ([(logits(yes=1), 0.85), (logits(none=1), 0.15)], "yes"),
    ],
)
def test_doubt_is_never_a_yes(alternatives, answer):
    assert decode.signals(alternatives, False, THRESHOLDS).answer == answer


def test_ending_depends_on_whether_the_bot_is_speaking():
    silent, speaking = (decode.signals([(logits(none=1), 1)], over, THRESHOLDS) for over in (False, True))
    assert silent.ending > 0.99 > 0.01 > speaking.ending


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.floats(-60, 60), min_size=9, max_size=9), min_size=1, max_size=3))
def test_signals_are_probabilities(rows):
    signals = decode.signals([(row, 1 / len(rows)) for row in rows], False, THRESHOLDS)
    assert sum(signals.answer_scores.values()) == pytest.approx(1)
    assert all(0 <= each <= 1 for each in (signals.interrupts, signals.finished, signals.ending))
