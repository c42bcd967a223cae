import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas import Hypothesis, InvalidInputError
from midas.hypotheses import hypotheses, weighed


def test_every_spelling_of_an_nbest_list():
    assert hypotheses("yes") == hypotheses(["yes"]) == hypotheses([{"text": "yes"}]) == [Hypothesis("yes")]
    mixed = [("a", np.float32(0.5)), ["b", 0], {"text": "c", "confidence": 0.25, "words": []}, ("d", None)]
    assert hypotheses(mixed) == [("a", 0.5), ("b", 0), ("c", 0.25), ("d", None)]


@pytest.mark.parametrize("confidence", [math.nan, math.inf, -0.1, 1.1, "secret"])
def test_a_bad_confidence_is_refused_without_quoting_words(confidence):
    with pytest.raises(InvalidInputError, match="confidence must be a number from 0 to 1") as caught:
        hypotheses([("secret", confidence)])
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("words", [None, 3, b"yes", {"text": "yes"}, [None], [(1, 0.5)], [{"transcript": "yes"}]])
def test_other_shapes_are_refused(words):
    with pytest.raises(InvalidInputError):
        hypotheses(words)


def test_the_three_most_confident_count():
    found = weighed(hypotheses([("a", 0.1), ("b", 0.4), ("c", 0.05), ("d", 0.3)]))
    assert [text for text, _ in found] == ["b", "d", "a"]
    assert [weight for _, weight in found] == pytest.approx([0.5, 0.375, 0.125])


@pytest.mark.parametrize("confidence", [None, 0])
def test_without_confidences_rank_decides(confidence):
    assert weighed(hypotheses([("a", confidence), ("b", confidence)])) == [("a", 2 / 3), ("b", 1 / 3)]


def test_a_sure_first_entry_leaves_little_to_the_unscored():
    (_, first), (_, second) = weighed(hypotheses([("a", 0.98), "b"]))
    assert first > 0.98 > 0.02 > second > 0


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.floats(0, 1), min_size=1, max_size=8))
def test_weights_fall_and_add_up_to_one(confidences):
    found = weighed([Hypothesis(str(index), each) for index, each in enumerate(confidences)])
    weights = [weight for _, weight in found]
    assert len(dict(found)) == min(3, len(confidences))
    assert weights == sorted(weights, reverse=True)
    assert sum(weights) == pytest.approx(1)
