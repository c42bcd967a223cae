import csv
import io
import json

import pytest

from midas_training import labelled
from midas_training.cli.sheets import sheet
from tests.training.miniature import train

TURNS = [
    ("Do you have a dog?", [("yeah", "positive_answer"), ("do you have one", "yes_no_question")]),
    ("Here is your code.", [("thank you", "thanks")]),
    ("Do you like cats?", [("no", "apology")]),
]
CSV = "conversation,speaker,text,label\n" + "".join(
    f"{n},Agent,{bot},prompt\n" + "".join(f"{n},Caller,{text},{act.replace('_', ' ').title()}\n" for text, act in user)
    for n, (bot, user) in enumerate(TURNS)
)
ROWS = """do you have a dog : EMPTY > yeah ## pos_answer
do you have a dog : yeah > do you have one ## yes_no_question
here is your code : EMPTY > thank you ## thanking
do you like cats : EMPTY > no ## apology
"""


def json_lines(turns):
    return "".join(
        json.dumps({"turns": [{"speaker": "bot", "text": bot}, {"speaker": "user", **user}]}) + "\n"
        for bot, user in turns
    )


JSON_LINES = json_lines(
    (bot, {"segments": [text for text, _ in user], "labels": [act for _, act in user]}) for bot, user in TURNS
)


def written(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


def records(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_the_three_formats_give_one_report(tmp_path):
    files = {"a.csv": CSV, "a.txt": ROWS, "a.jsonl": JSON_LINES}
    reports = [json.loads(train("evaluate", written(tmp_path, *each), "--json").stdout) for each in files.items()]
    for report in reports:
        assert (report["overall"]["f1"], report["overall"]["rows"]) == (75, 4)
        assert report["calibration_error"] == reports[0]["calibration_error"]
        assert [(error["segment"], error["true"]) for error in report["worst_errors"]] == [("no", "apology")]


def test_the_report_folder_and_the_terminal_keep_text_as_text(tmp_path):
    path = written(tmp_path, "a.csv", CSV + "9,user,=1+1 [bold]\x1b[2Jhello,apology_response\n")
    result = train("evaluate", path, "--out", tmp_path / "report")
    assert "=1+1 [bold] [2Jhello" in result.stdout
    assert "'=1+1 [bold] [2Jhello" in [row["segment"] for row in records((tmp_path / "report/errors.csv").read_bytes())]
    assert json.loads((tmp_path / "report/report.json").read_text())["overall"]["rows"] == 5
    for name in ("confusion", "reliability"):
        assert (tmp_path / "report" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", CSV + "9,user,hi,greeting\n", "line 9: 'greeting' is not a MIDAS act"),
        ("a.csv", CSV + "9,narrator,hi,opening\n", "line 9: the model doesn't know this speaker"),
        ("a.csv", "conversation,speaker,text,label\n1,user,hi,\n", "no labelled words"),
        ("a.txt", ROWS + "a broken row\n", "line 5"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, name, text, cause):
    result = train("evaluate", written(tmp_path, name, text))
    assert result.exit_code == 1
    assert cause in result.output


@pytest.mark.parametrize("text", ["=A1", "+1", "-x", "@sum", "\t=A1", "＝1", "007", "3/4", "March 3", "TRUE"])
def test_cells_that_a_spreadsheet_would_convert_are_marked(text):
    assert records(sheet(["a", "b"], [[text, "yes at 3 please"]])) == [
        {"a": f"'{text.strip()}", "b": "yes at 3 please"}
    ]


def test_pick_prefers_doubt_and_variety_and_skips_what_is_labelled(tmp_path):
    texts = [
        "yes",
        "the uh purple it was of",
        "The uh purple it was of.",
        "the uh purple it was of a",
        "banana so why not",
    ]
    turns = [("Do you have a dog?", {"text": text}) for text in [*texts, "", "mumble the"]]
    path = written(
        tmp_path, "a.jsonl", json_lines([*turns, (turns[0][0], {"text": "mumble the", "label": "nonsense"})])
    )

    def picked(count):
        rows = records(train("pick", path, "-n", count).stdout_bytes)
        return list(dict.fromkeys(int(row["line"]) for row in rows if row["speaker"] == "user"))

    assert sorted(picked(9)) == [1, 2, 4, 5]
    assert sorted(picked(2)) in ([2, 5], [4, 5])


def test_picked_turns_are_read_back_once_labelled_and_never_overwritten(tmp_path):
    log = written(tmp_path, "a.csv", "conversation,speaker,text\n1,bot,<speak>Hi. Ready?</speak>\n1,user,=sure\n")
    out = tmp_path / "todo.csv"
    assert train("pick", log, "--out", out).exit_code == 0
    out.write_bytes(out.read_bytes().replace(b'sure",""', b'sure","positive_answer"'))
    assert "exists" in train("pick", log, "--out", out).output
    [[bot, user]] = labelled.read(out, several=True)
    assert (bot.segments, user.segments, user.labels) == (("Ready?",), ("'=sure",), (("positive_answer",),))
    assert "no unlabelled" in train("pick", out).output


def test_a_model_with_its_own_tag_set_gets_accuracy(tmp_path):
    def calls(ask, tell):
        rows = (f"{n},nurse,where does it hurt,{ask}\n{n},patient,in my knee,{tell}\n" for n in range(6))
        return "conversation,speaker,text,label\n" + "".join(rows)

    fitted = train(
        "fit", written(tmp_path, "a.csv", calls("Ask", "Tell")), "--out", tmp_path / "clinic", "--epochs", 10
    )
    assert fitted.exit_code == 0, fitted.output
    model = ["--model", tmp_path / "clinic"]
    test = written(tmp_path, "b.csv", calls("ask", "$new^$"))
    report = json.loads(train("evaluate", test, *model, "--json", "--out", tmp_path / "report").stdout)
    assert (report["overall"]["accuracy"], report["labels"]["Ask"]["f1"]) == (50, 100)
    assert "none of the labels" in train("evaluate", written(tmp_path, "c.csv", calls("a", "b")), *model).output
    assert "own tag set" in train("pick", test, *model).output
