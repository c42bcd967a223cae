"""Reads users' labelled conversations: CSV as spreadsheets save it, or JSON Lines."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from midas import InvalidInputError
from midas.conversation import Utterance, located, opened, read_conversations

COLUMNS = ("conversation", "speaker", "text", "label")
_DELIMITERS = ",;\t"
_TITLE_LINES = 20


class LabelledTurn(NamedTuple):
    speaker: str
    """In lower case."""
    segments: tuple[str, ...]
    """A CSV row, or a JSON turn's `text`, is one segment."""
    labels: tuple[tuple[str, ...], ...]
    """For each segment; empty where it is unlabelled."""
    line: int = 0
    over_bot: bool = False


Conversation = list[LabelledTurn]


def read(path: Path, *, several: bool = False, label_column: bool = True) -> list[Conversation]:
    """The file's conversations. Labels that differ only by case or spaces get their most common spelling.

    `several` lets a segment have more than one label, as `a;b`, `a+b` or a JSON list.
    Without `label_column`, a CSV file needs none.
    """
    with opened(path) as stream:
        content = stream.read()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise located('the text is not UTF-8: save the file as UTF-8 ("CSV UTF-8" in Excel)', path, line) from None
    is_json = path.suffix.lower() in (".jsonl", ".json", ".ndjson") or text.lstrip().startswith("{")
    found = _json_lines(path) if is_json else _table(text, path, COLUMNS if label_column else COLUMNS[:-1])
    if not (conversations := [each for each in found if each]):
        raise InvalidInputError(f"{path} holds no conversations")
    return _respelt(conversations, path, several)


def _json_lines(path: Path) -> Iterator[Conversation]:
    for line in read_conversations(path):
        turns: Conversation = []
        for original, turn in zip(line.original["turns"], line.turns, strict=True):
            try:
                segments, labels = _json_labels(original, turn)
            except InvalidInputError as error:
                raise located(f"turn {len(turns) + 1}: {error}", path, line.number) from None
            turns.append(LabelledTurn(turn.speaker, segments, labels, line.number, turn.over_bot))
        yield turns


def _json_labels(original: Mapping[str, Any], turn: Utterance) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]:
    segments, label, labels = turn.segments or (turn.text,), original.get("label"), original.get("labels")
    if labels is None:
        if (names := _names(label)) and len(segments) > 1:
            raise InvalidInputError('it has several "segments", so it needs "labels", one for each')
        return segments, (names,) * len(segments)
    if label is not None:
        raise InvalidInputError('it has both "label" and "labels": give only one')
    if not isinstance(labels, list):
        raise InvalidInputError('"labels" must be a list, with a label or null for each of "segments"')
    if turn.segments is None and not any(isinstance(each, list) for each in labels):
        labels = [labels]
    if len(labels) != len(segments):
        raise InvalidInputError(f'it has {len(segments)} "segments" but {len(labels)} "labels"')
    return segments, tuple(map(_names, labels))


def _names(label: object) -> tuple[str, ...]:
    names = [each for each in (label if isinstance(label, list) else [label]) if each is not None]
    if not all(isinstance(each, str | int) for each in names):
        raise InvalidInputError("a label must be a string or a whole number")
    return tuple(name for each in names if (name := str(each).strip()))


def _table(text: str, path: Path, required: tuple[str, ...]) -> list[Conversation]:
    lines = list(io.StringIO(text, newline=""))
    skipped, delimiter, header = _header(lines, path, required)
    conversations: dict[str, Conversation] = {}
    width = 0
    for line, cells in _rows(lines, skipped, delimiter, path):
        if not any(cells) or [cell.casefold() for cell in cells] == header:
            continue
        width = width or max(len(header), len(cells))
        if len(cells) > width or any(cells[len(header) :]):
            cause = f"the row has {len(cells)} cells and the header {len(header)}"
            raise located(f"{cause}: put text that holds {delimiter!r} in double quotes", path, line)
        row = dict(zip(header, cells, strict=False))
        if empty := [name for name in COLUMNS[:2] if not row.get(name)]:
            raise located(f"the {empty[0]} cell is empty", path, line)
        if not row.get("text") and row.get("label"):
            raise located("the row has a label, but its text cell is empty", path, line)
        if row.get("text"):
            turn = LabelledTurn(row["speaker"].lower(), (row["text"],), (_names(row.get("label")),), line)
            conversations.setdefault(_key(row["conversation"]), []).append(turn)
    return list(conversations.values())


def _header(lines: list[str], path: Path, required: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """The first line that names the columns: its number, its delimiter and its names."""
    candidates = [(0, ",", list[str]())]
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                candidates.append((number, delimiter, [cell.strip().casefold() for cell in cells]))
    number, delimiter, names = max(candidates, key=lambda candidate: len(set(required) & set(candidate[2])))
    if missing := [name for name in required if name not in names]:
        cause = f"the header has no column {', '.join(missing)}; it needs {', '.join(required)}"
        raise located(f"{cause}, separated by commas, semicolons or tabs", path, number or 1)
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise located(f"the header has the column {repeated[0]} twice", path, number)
    return number, delimiter, names


def _rows(lines: list[str], skipped: int, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on."""
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise located(f"the row is not CSV ({error}): check its double quotes", path, line) from None


def _key(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def _respelt(conversations: list[Conversation], path: Path, several: bool) -> list[Conversation]:
    def parts(cell: tuple[str, ...]) -> list[str]:
        names = (part for name in cell for part in (re.split("[;+]", name) if several else [name]))
        return [" ".join(name.split()) for name in names if name.strip()]

    counts = Counter(name for each in conversations for turn in each for cell in turn.labels for name in parts(cell))
    spelling = {_key(name): name for name, _ in reversed(counts.most_common())}

    def respelt(turn: LabelledTurn) -> LabelledTurn:
        labels = tuple(tuple(dict.fromkeys(spelling[_key(name)] for name in parts(cell))) for cell in turn.labels)
        if not several and any(len(cell) > 1 for cell in labels):
            raise located("a segment has several labels, and a model with its own tag set takes one", path, turn.line)
        return turn._replace(labels=labels)

    return [list(map(respelt, each)) for each in conversations]
