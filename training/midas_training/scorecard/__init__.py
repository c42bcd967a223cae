"""Every accuracy figure of a MIDAS model, measured on the served model. docs/training.md defines each."""

import random
from collections.abc import Container, Mapping, Sequence
from itertools import filterfalse
from pathlib import Path
from typing import Any

from midas import Answer
from midas_server.model.context import BOT, USER, Said
from midas_server.model.model import Model
from midas_training import boundaries, corpora, evaluation, sources
from midas_training.examples import DATA, Example, bare, human_rows, read_packed
from midas_training.pool import is_socialbot
from midas_training.scorecard import meetings, segments, signals

_TALK = ("other_bots", "task_bots")
_HISTORY = 20
_FILM_LINES = 4000


def held_out(model: Model, data: Path) -> dict[str, Any]:
    """On rows that nothing is trained or tuned on."""

    def packed(name: str) -> list[Example]:
        return read_packed(DATA / "held_out" / f"{name}.jsonl.xz", data)

    lines, _ = _film_lines(data)
    standalone, test = sources.standalone_phrases(data), meetings.read(data, "test")
    scenarios = {
        "model_written": [case for name in signals.NAMES for case in signals.cases(packed(f"scenarios_{name}"), name)]
    }
    if (path := data / "scenarios.tsv").is_file():
        scenarios[path.name] = signals.read_cases(path)
    return {
        **_acts(model, {"human": human_rows(data, held_out=True)} | {name: packed(name) for name in _TALK}),
        "every_act": evaluation.by_label(evaluation.example_rows(model, packed("every_act"))),
        "boundaries": {
            "cornell_movie": segments.score(model, _sentences(lines)),
            "cornell_movie_our_convention": segments.score(model, _sentences(lines, standalone)),
            "mrda": segments.score(model, [turn.segments for turn in test]),
        },
        "scenarios": {name: signals.accuracy(model, cases) for name, cases in scenarios.items()},
        "not_consent": signals.false_yes(model, packed("not_consent")),
        "circa": signals.indirect(model, sources.circa(data, corpora.CIRCA_RESERVED)),
        "meetings": meetings.score(model, test, meetings.read(data, "train")),
    }


def development(model: Model, data: Path, rows: Sequence[Example]) -> dict[str, Any]:
    """The like figures, for tuning: on `Sources.development`, and on other rows of the test corpora."""
    labelled = [row for row in rows if any(row.labels)]
    calls = [row for row in rows if "finished" in row.signals]
    refusals = [row for row in calls if row.signals["answer"] != Answer.YES and row.source == "confirmations"]
    validation = meetings.read(data, "val")
    sets = {
        "socialbot": [row for row in labelled if is_socialbot(row)],
        "other_talk": [row for row in labelled if not is_socialbot(row)],
        "other_bots": read_packed(DATA / "development" / "other_bots.jsonl.xz", data),
    }
    cases = [case for name in signals.NAMES for case in signals.cases(calls, name)]
    return {
        **_acts(model, sets),
        "every_act": evaluation.by_label(evaluation.example_rows(model, labelled)),
        "boundaries": {
            "labelled_turns": segments.score(model, [row.segments for row in labelled if all(row.labels)]),
            "other_bots": segments.score(model, [row.segments for row in sets["other_bots"]]),
            "cornell_movie": segments.score(model, _sentences(_film_lines(data)[1])),
            "mrda": segments.score(model, [turn.segments for turn in validation]),
        },
        "scenarios": {"model_written": signals.accuracy(model, cases)},
        "not_consent": signals.false_yes(model, refusals),
        "circa": signals.indirect(model, [row for row in rows if row.source == "circa" and not row.labels]),
        "meetings": meetings.score(model, validation, meetings.read(data, "train")),
    }


def _film_lines(data: Path) -> tuple[list[str], list[str]]:
    """A fixed sample to report on, and another of the other lines to tune on."""
    lines = [line.text for scene in corpora.read("cornell_movie", data) for line in scene]
    tested = random.Random(0).sample(lines, min(len(lines), _FILM_LINES))
    rest = [*filterfalse({*tested}.__contains__, lines)]
    return tested, random.Random(1).sample(rest, min(len(rest), _FILM_LINES))


def _sentences(lines: Sequence[str], standalone: Container[str] = ()) -> list[list[str]]:
    return [[*map(bare, boundaries.split(line, standalone))] for line in lines]


def _acts(model: Model, sets: Mapping[str, Sequence[Example]]) -> dict[str, Any]:
    unrelated = read_packed(DATA / "written" / "chatbots.jsonl.xz")[: _HISTORY // 2]
    history = [said for row in unrelated for said in (Said(BOT, f"{row.prompt}?"), Said(USER, " ".join(row.segments)))]
    acts, calibration = {}, {}
    for name, examples in sets.items():
        given = evaluation.example_rows(model, examples)
        acts[name] = {
            "segments_given": evaluation.f1(given),
            "raw_turns": evaluation.f1(evaluation.example_rows(model, examples, given=False)),
            "after_history": evaluation.f1(evaluation.example_rows(model, examples, history=history)),
        }
        calibration[name] = evaluation.calibration_errors(given)
    return {"acts": acts, "calibration_error": calibration}
