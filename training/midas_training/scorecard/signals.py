"""How often the turn signals are right, on turns that reach the model unsegmented."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from midas import Answer, InvalidInputError
from midas.conversation import located
from midas_server.model.model import Model
from midas_training import evaluation
from midas_training.examples import Example, prompt_of
from midas_training.measures import Figures, percent, with_interval

NAMES = ("answer", "interrupts", "finished", "ending")
_FLAGS = {"true": True, "false": False}


class Case(NamedTuple):
    turn: Example
    signal: str
    expected: object
    over_bot: bool


def cases(examples: Sequence[Example], signal: str) -> list[Case]:
    """`interrupts` is asked over the bot, and so is `ending` where it matters whether the bot is speaking."""

    def case(row: Example) -> Case:
        if signal == "ending" and row.signals["ending"] != row.signals["ending_over_bot"]:
            return Case(row, signal, row.signals["ending_over_bot"], True)
        return Case(row, signal, row.signals[signal], signal == "interrupts")

    return [case(row) for row in examples]


def read_cases(path: Path) -> list[Case]:
    found = []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        for row in (reader := csv.DictReader(file, delimiter="\t", restval="")):
            try:
                signal, expected, over_bot = (row[key].strip().lower() for key in ("signal", "expected", "over_bot"))
                if signal or row["user"].strip():
                    value = Answer(expected) if NAMES.index(signal) == 0 else _FLAGS[expected]
                    found.append(
                        Case(Example("", prompt_of(row["bot"]), (row["user"],)), signal, value, _FLAGS[over_bot])
                    )
            except (KeyError, ValueError):
                cause = f"expected tab-separated bot, user, over_bot, signal ({', '.join(NAMES)}) and expected"
                raise located(cause, path, reader.line_num) from None
    if not found:
        raise InvalidInputError(f"{path} holds no cases")
    return found


def decisions(model: Model, asked: Sequence[Case]) -> list[object]:
    """The answer, or whether the probability reaches a half. None for silence."""
    turns = evaluation.tag(model, [evaluation.job(model, case.turn, over_bot=case.over_bot) for case in asked])
    values = (getattr(turn.signals, case.signal, None) for case, turn in zip(asked, turns, strict=True))
    return [value >= 0.5 if isinstance(value, float) else value for value in values]


def accuracy(model: Model, asked: Sequence[Case]) -> dict[str, Figures]:
    right: dict[str, list[float]] = {"all": []}
    for case, decision in zip(asked, decisions(model, asked), strict=True):
        for name in ("all", case.signal):
            right.setdefault(name, []).append(decision == case.expected)
    return {name: with_interval("accuracy", values) for name, values in right.items()}


def false_yes(model: Model, refusals: Sequence[Example]) -> Figures:
    return with_interval("yes", [answer == Answer.YES for answer in decisions(model, cases(refusals, "answer"))])


def indirect(model: Model, examples: Sequence[Example]) -> Figures:
    """Of the rows that mean yes or no: the share that come out so, and the share that come out as the other."""
    polar = {Answer.YES, Answer.NO}
    asked = [case for case in cases(examples, "answer") if case.expected in polar]
    pairs = [{case.expected, answer} for case, answer in zip(asked, decisions(model, asked), strict=True)]
    return {
        "right": percent(sum(len(pair) == 1 for pair in pairs), len(pairs)),
        "reversed": percent(pairs.count({*polar}), len(pairs)),
        "rows": len(pairs),
    }
