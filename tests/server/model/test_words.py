from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas_server.model.words import normalise, sentences, words


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("Uh-huh, I'm in.", "uh huh im in"),
        ("I’M  IN\t!", "im in"),
        ("Cafe\u0301 café ＯＫ", "cafe cafe ok"),
        ("ye\u200bs\x00no", "yes no"),
        ("… ?!", ""),
        ("👍", "👍"),
    ],
)
def test_normalise(text, normal):
    assert normalise(text) == normal


def test_ascii_is_treated_the_same_beside_other_scripts():
    for character in map(chr, range(128)):
        assert normalise(f"a{character}b да") == normalise(f"a{character}b") + " да"


def test_free_punctuation_joins_a_word():
    assert words(" - well , 你好 ?") == [(1, 9, "well"), (10, 14, "你好")]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text() | st.text("aB ,'\n\x1c\u00a0\u0301😀"))
def test_words_cover_the_text_in_order(text):
    found = words(text)
    assert " ".join(word.normal for word in found) == normalise(text)
    assert all(first.end < second.start for first, second in pairwise(found))
    if found:
        assert " ".join(text[start:end] for start, end, _ in found).split() == text.split()


@pytest.mark.parametrize(
    "expected",
    [
        ["Shall I book it?", "It's refundable."],
        ["Is Dr. J. Smith at 9 a.m. okay?"],
        ["I don't.", "That one is Bob’s.", "Do you?"],
        ['He said "no."', "So did I.", "It costs 3.50 now!"],
    ],
)
def test_sentences(expected):
    assert sentences(" ".join(expected)) == sentences("\n".join(expected)) == expected
