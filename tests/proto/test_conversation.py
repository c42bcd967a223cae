import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas import InvalidInputError, conversation
from midas.conversation import Utterance, read_conversations, utterances

LINE = b'{"turns": [{"speaker": "user", "text": "caf\xc3\xa9\xe2\x80\xa8yes"}]}'
USER = {"speaker": "user"}


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        ({"speaker": " BOT", "text": "Hi"}, Utterance("bot", "Hi")),
        (USER | {"text": "", "over_bot": True}, Utterance("user", "", None, True)),
        (USER | {"text": "a", "segments": None, "over_bot": None}, Utterance("user", "a")),
        (USER | {"segments": ["a", "b c"]}, Utterance("user", "a b c", ("a", "b c"))),
        (USER | {"text": "a b", "segments": [{"text": "a"}, {"text": "b"}]}, Utterance("user", "a b", ("a", "b"))),
        (USER | {"text": "edited", "segments": [{"text": "a"}]}, Utterance("user", "edited")),
    ],
)
def test_turns(turn, expected):
    assert utterances({"turns": [turn]}) == utterances([turn]) == [expected]


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        ("secret", "must be an object"),
        ({"text": "secret"}, "speaker"),
        (USER, '"text" or "segments"'),
        (USER | {"text": 5}, '"text" must be a string'),
        (USER | {"segments": "secret"}, "list of strings"),
        (USER | {"segments": ["secret", 5]}, "list of strings"),
        (USER | {"text": "secret", "segments": ["other"]}, "differ"),
        (USER | {"text": "secret", "over_bot": "false"}, "true or false"),
        (USER | {"text": "secret \ud83d"}, "Unicode"),
    ],
)
def test_errors_name_the_turn_and_cause_but_no_words(turn, cause):
    with pytest.raises(InvalidInputError, match=f"^turn 2: .*{cause}") as caught:
        utterances({"turns": [USER | {"text": "fine"}, turn]})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("read_size", [1, 7, 2**17])
def test_bom_crlf_blank_lines_and_no_last_newline(tmp_path, monkeypatch, read_size):
    monkeypatch.setattr(conversation, "_READ_SIZE", read_size)
    (path := tmp_path / "a.jsonl").write_bytes(b"\xef\xbb\xbf" + LINE + b"\r\n\r\n \t\n" + LINE)
    expected = json.loads(LINE), [Utterance("user", "café\u2028yes")]
    assert list(read_conversations(path)) == [(1, *expected), (4, *expected)]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (LINE[:-3], "not JSON"),
        (b"[]", "one object"),
        (b'{"messages": []}', '"turns"'),
        (b'{"turns": [{}]}', "turn 1"),
        (b'{"turns": "caf\xe9"}', "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (conversation.LINE_LIMIT + 1), "limit of 16 MiB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_broken_line_is_named_after_the_good_ones_are_read(tmp_path, broken, cause):
    (path := tmp_path / "a.jsonl").write_bytes(b"\n".join([LINE, broken, LINE]))
    lines = read_conversations(path)
    assert next(lines).number == 1
    with pytest.raises(InvalidInputError, match=rf"a\.jsonl, line 2: .*{cause}"):
        next(lines)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidInputError, match=r"none\.jsonl: No such file"):
        list(read_conversations(tmp_path / "none.jsonl"))


VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(max_size=3), st.lists, max_leaves=3)


@settings(derandomize=True, deadline=None)
@given(st.fixed_dictionaries({"speaker": st.just("user")}, optional=dict.fromkeys(("text", "segments"), VALUES)))
def test_any_turn_is_refused_or_consistent(turn):
    try:
        [checked] = utterances([turn])
    except InvalidInputError:
        return
    assert isinstance(checked.text, str)
    assert checked.segments is None or " ".join(checked.segments) == checked.text
