import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas_server.model.context import BOT, USER, Said, act_windows, prompt, signal_window
from midas_server.model.manifest import PromptContext


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([], ""),
        ([(USER, "hello")], ""),
        ([(BOT, "Hi. I like dogs.")], "I like dogs."),
        ([(BOT, "Hi. Shall I book it? It's refundable.")], "Shall I book it? It's refundable."),
        ([(BOT, "Shall I book it?"), (BOT, "It's refundable.")], "Shall I book it? It's refundable."),
        ([(BOT, "Shall I book it?"), (USER, "yes"), (BOT, "Done.")], "Done."),
        ([(BOT, "Shall I book it?"), (USER, "hmm"), (USER, "wait")], "Shall I book it?"),
        ([(BOT, "Shall I book it? ...")], "Shall I book it?"),
        ([(BOT, "Why? One. Two. Three.")], "Three."),
    ],
)
def test_prompt(history, expected):
    assert prompt([Said(*each) for each in history], PromptContext()) == expected


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 60), st.integers(0, 60))
def test_a_long_prompt_is_bounded_and_keeps_the_questions_end(before, after):
    found = prompt([Said(BOT, "so " * before + "ready? " + "well " * after)], PromptContext()).split()
    assert "ready?" in found
    assert len(found) == min(32, before + 1 + after)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 80), st.integers(2, 20))
def test_windows_cover_every_segment_once_within_the_room(count, room):
    segments = list(range(count))
    first, *later = windows = act_windows(segments, room)
    assert [*first, *(each for window in later for each in window[1:])] == segments
    assert all(window[0] == window[1] - 1 for window in later)
    assert max(map(len, windows)) <= room
    ends = signal_window(segments, room)
    assert (ends[0], ends[-1], len(ends)) == (0, count - 1, min(count, room))
