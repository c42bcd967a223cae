"""Runs any model over any labelled file."""

import re
from collections.abc import Iterator
from pathlib import Path

from midas import InvalidInputError
from midas.conversation import Utterance, located, opened
from midas_server import conversations
from midas_server.model.model import Model
from midas_training import evaluation, labelled, logs
from midas_training.evaluation import Row
from midas_training.examples import read_rows

_AUTHORS_ROW = re.compile(rb" > [^>\n]*##")


def read(model: Model, path: Path) -> list[Row]:
    """A row for each labelled segment of a speaker that the model tags."""
    with opened(path) as stream:
        authors_format = path.suffix.lower() not in (".csv", ".jsonl") and _AUTHORS_ROW.search(stream.read(4096))
    if authors_format and not model.manifest.signals:
        raise InvalidInputError(f"{path} holds MIDAS rows, and {model.folder} has its own tag set")
    if authors_format:
        rows = evaluation.example_rows(model, list(read_rows(path, path.stem)))
    else:
        rows = list(_conversation_rows(model, path))
    if not any(row.scores for row in rows):
        raise InvalidInputError(f"{path} holds no labelled words of a speaker that the model tags")
    if not {label for row in rows for label in row.true} & {*model.labels}:
        raise InvalidInputError(f"none of the labels in {path} is one of the model's: {', '.join(model.labels)}")
    return rows


def _conversation_rows(model: Model, path: Path) -> Iterator[Row]:
    spelling = {label.casefold(): label for label in model.labels}
    for turns in labelled.read(path, several=model.manifest.signals):
        if model.manifest.signals:
            turns = logs.checked(model, turns, path)
        said = [Utterance(turn.speaker, " ".join(turn.segments), turn.segments, turn.over_bot) for turn in turns]
        try:
            conversation = conversations.Conversation(model, said, all_scores=True)
        except InvalidInputError as error:
            raise located(error, path, turns[0].line) from None
        [tagged] = conversations.tag(model, [conversation])
        for turn, result, before in zip(turns, tagged, ["", *(each.text for each in said)], strict=False):
            if result is not None:
                labels = ([spelling.get(name.casefold(), name) for name in names] for names in turn.labels)
                yield from evaluation.turn_rows(before, turn.segments, labels, result)
