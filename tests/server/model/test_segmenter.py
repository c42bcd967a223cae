from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas_server.model.segmenter import LONGEST_SEGMENT, MARGIN, STRIDE
from midas_server.model.words import words

SPEECH = "yes i do what about you no thanks the big dog Okay, really? well. 😀 你好 —".split()  # noqa: SIM905


def split(model, text, scope=""):
    [ends] = model.segmenter.split([(scope, text, words(text))])
    return ends


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from(SPEECH), min_size=1, max_size=20), st.integers(1, 12))
def test_segments_are_the_turns_words_in_order(model, chosen, repeats):
    text = " ".join(["so", *chosen * repeats])
    ends = split(model, text)
    assert ends[-1] == len(words(text))
    assert all(0 < end - start <= LONGEST_SEGMENT for start, end in pairwise([0, *ends]))


@pytest.mark.parametrize("count", [1, 2, STRIDE - 1, STRIDE, STRIDE + 1, STRIDE + 2, 2 * STRIDE + MARGIN + 1])
def test_each_word_gets_its_own_logit_at_every_window_edge(model, monkeypatch, count):
    def every_third(windows):
        return [[1.0 if int(word) % 3 == 0 else -1.0 for word in window] for window in windows]

    monkeypatch.setattr(model.segmenter, "_logits", every_third)
    assert split(model, " ".join(map(str, range(1, count + 1))), object()) == [*range(3, count, 3), count]


def test_a_growing_turn_reads_only_its_last_windows_again(model, monkeypatch):
    said, logits, read = [f"w{index}" for index in range(400)], model.segmenter._logits, []
    split(model, " ".join(said[:-1]), "growing")
    monkeypatch.setattr(model.segmenter, "_logits", lambda windows: read.extend(windows) or logits(windows))
    split(model, " ".join(said), "growing")
    assert 1 <= len(read) <= 2


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("I have a dog. Do you have one?", [4, 8]),
        ("The red one? For two! Thanks.", [3, 5, 6]),
        ("i have a dog do you have one", [4, 8]),
        ("what is your favorite movie", [5]),
        ("I want to see Dr. Smith.", [6]),
    ],
)
def test_plain_cases(model, text, ends):
    assert split(model, text) == ends
