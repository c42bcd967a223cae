import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas import InvalidInputError
from midas_training import labelled

HEADER = "conversation,speaker,text,label\n"
CLEAN = HEADER + '1,agent,"Hello, there",greet\n1,caller,hi,\n2,agent,bye,close\n'
EXPECTED = [
    [("agent", ("Hello, there",), (("greet",),)), ("caller", ("hi",), ((),))],
    [("agent", ("bye",), (("close",),))],
]


def read(folder, content, name="talk.csv", **options):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [[turn[:3] for turn in each] for each in labelled.read(path, **options)]


def jsonl(*turns):
    return json.dumps({"turns": [{"speaker": "a"} | turn for turn in turns]}) + "\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Calls, March\n\n" + CLEAN.replace("\n2", "\n,,,\n\n" + HEADER + "2"),
        "sep=;\nLabel; TEXT ;n;Speaker;Conversation\ngreet;Hello, there;x;Agent;1\n;hi;;caller;1\nclose;bye;;agent;2",
        "conversation\tspeaker\ttext\tlabel\n1\tagent\tHello, there\tgreet\n2\tagent\tbye\tclose\n1\tcaller\thi\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(str.strip), st.sampled_from(",;\t"))
def test_any_text_survives_a_spreadsheet(tmp_path_factory, text, delimiter):
    csv.writer(saved := io.StringIO(), delimiter=delimiter).writerows([labelled.COLUMNS, (1, "a", text, "x")])
    assert read(tmp_path_factory.getbasetemp(), saved.getvalue()) == [[("a", (text.strip(),), (("x",),))]]


def test_labels_that_differ_by_case_or_spaces_take_the_commonest_spelling(tmp_path):
    [turns] = read(tmp_path, HEADER + "1,a,x,small  TALK\n1,a,x,Small talk\n1,a,x, Small talk \n")
    assert {labels for *_, labels in turns} == {(("Small talk",),)}


def test_a_cell_is_split_only_where_several_labels_are_allowed(tmp_path):
    content = HEADER + "1,a,x,c++\n1,a,x,yes; thanks+bye\n"
    assert [turn[2] for turn in read(tmp_path, content)[0]] == [(("c++",),), (("yes; thanks+bye",),)]
    assert read(tmp_path, content, several=True)[0][1][2] == (("yes", "thanks", "bye"),)


def test_json_lines(tmp_path):
    content = jsonl({"text": "x", "label": 0}, {"segments": ["y", "z"], "labels": [None, "b"]}, {"text": "w"})
    assert read(tmp_path, content, "talk.jsonl") == [
        [("a", ("x",), (("0",),)), ("a", ("y", "z"), ((), ("b",))), ("a", ("w",), ((),))]
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: the header has no column conversation"),
        (HEADER, "holds no conversations"),
        ("title\nconversation,speaker,text\n1,a,secret\n", "line 2: the header has no column label"),
        ("conversation,speaker,text,label,Label\n", "label twice"),
        (HEADER + "1,a,x,y\n1,a,secret, word,\n", "line 3: the row has 5 cells"),
        (HEADER + '1,a,"two\nlines",y\n1,a,"secret,y\n1,a,x,y\n', "line 4: the row is not CSV"),
        (HEADER + "1,,secret,y\n", "line 2: the speaker cell is empty"),
        (HEADER + ",a,secret,y\n", "line 2: the conversation cell is empty"),
        (HEADER + "1,a,,y\n", "line 2: the row has a label, but its text cell is empty"),
        (HEADER.encode() + b"1,a,secret caf\xe9,y\n", "line 2: the text is not UTF-8"),
        (jsonl({"segments": ["secret", "z"], "label": "b"}), 'line 1: turn 1: it has several "segments"'),
        (jsonl({"segments": ["secret", "z"], "labels": ["b"]}), 'it has 2 "segments" but 1 "labels"'),
        (jsonl({"text": "secret", "label": {}}), "a label must be a string"),
        (jsonl({"text": "x"}) + jsonl({"text": "secret", "label": ["a", "b"]}), "line 2: a segment has several labels"),
    ],
)
def test_errors_name_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(InvalidInputError, match=message) as raised:
        read(tmp_path, content)
    assert "talk.csv" in str(raised.value)
    assert "secret" not in str(raised.value)
