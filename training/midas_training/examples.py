"""MIDAS training and test examples, and the files that they come from."""

import json
import lzma
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from midas import Act, InvalidInputError
from midas_server.model.context import BOT, Said, prompt
from midas_server.model.manifest import PromptContext
from midas_server.model.words import normalise, words
from midas_training import corpora

#: Model-written and model-labelled rows. docs/training.md lists the folders.
DATA = Path(__file__).parent / "data"
#: Every fifth human-labelled row is kept from all training and tuning, to report on.
FOLDS = 5

_SPELLINGS = {
    "statement": Act.STATEMENT_NON_OPINION,
    "opinion": Act.GENERAL_OPINION,
    "command": Act.TASK_COMMAND,
    "dev_command": Act.INVALID_COMMAND,
    "pos_answer": Act.POSITIVE_ANSWER,
    "neg_answer": Act.NEGATIVE_ANSWER,
    "other_answers": Act.OTHER_ANSWER,
    "open_question_factual": Act.FACTUAL_QUESTION,
    "open_question_opinion": Act.OPINION_QUESTION,
    "thanking": Act.THANKS,
    "respond_to_apology": Act.APOLOGY_RESPONSE,
    "back-channeling": Act.BACK_CHANNELING,
}
_ROW = re.compile(r"(?P<bot>.*) : (?P<previous>.*) > (?P<segment>.*?) ?## ?(?P<labels>.+)")
_EDGES = re.compile(r"^[\W_]+|[\W_]+$")


class Example(NamedTuple):
    """A user's turn in `bare` spelling, with whatever is known of it."""

    source: str
    prompt: str
    segments: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...] = ()
    """Acts by segment. An empty entry, or none at all, means unknown."""
    signals: Mapping[str, Any] = {}
    """Any of `answer` and `decode.FLAGS`."""


@cache
def _bare_word(chunk: str) -> str:
    return (_EDGES.sub("", chunk.lower().replace("’", "'")) or chunk) if normalise(chunk) else ""


def bare(text: str) -> str:
    """As a recogniser writes: lower case, with no punctuation round the words. Teachers read this spelling."""
    return " ".join(filter(None, map(_bare_word, text.split())))


def prompt_of(*bot_texts: str) -> str:
    return bare(prompt([Said(BOT, text) for text in bot_texts], PromptContext()))


def act_named(name: str) -> Act:
    """The act that our name, or the name in the MIDAS authors' files, stands for."""
    name = name.strip().lower()
    try:
        return _SPELLINGS.get(name) or Act(name)
    except ValueError:
        raise InvalidInputError(f"{name!r} is not a MIDAS act") from None


def read_rows(path: Path, source: str) -> Iterator[Example]:
    """Rows in the MIDAS authors' format: `bot's sentence : previous segment or EMPTY > segment ## label;label`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise InvalidInputError(f"can't read {path} as UTF-8 text: {error}") from None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            if not (row := _ROW.fullmatch(line.rstrip())):
                raise InvalidInputError("expected `bot : previous segment or EMPTY > segment ## label;label`")
            acts = tuple(act_named(name) for name in row["labels"].split(";") if name.strip())
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}, line {number}: {error}") from None
        before = () if row["previous"].strip() == "EMPTY" else (bare(row["previous"]),)
        yield Example(source, prompt_of(row["bot"]), (*before, bare(row["segment"])), (*[()] * len(before), acts))


def all_human_rows(data: Path) -> list[Example]:
    return list(read_rows(data / "midas" / "human_labelled.txt", "human"))


def human_rows(data: Path, *, held_out: bool) -> list[Example]:
    return [row for index, row in enumerate(all_human_rows(data)) if (index % FOLDS == FOLDS - 1) == held_out]


def read_packed(path: Path, data: Path | None = None) -> list[Example]:
    """One of the files under `DATA`. Those that hold row keys need the data folder, for their text."""
    source = path.name.partition(".")[0]
    with lzma.open(path, "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    if "corpus" in rows[0] or "row" in rows[0]["turns"][0]:
        if data is None:
            raise InvalidInputError(f"{path.name} holds row keys: its text needs the data folder")
        if "corpus" in rows[0]:
            texts = {name: corpora.read(name, data) for name in {row["corpus"] for row in rows}}
            return [_keyed(row, texts[row["corpus"]], source) for row in rows]
        prompts = {number: row.prompt for number, row in enumerate(all_human_rows(data))}
        for bot, _ in (row["turns"] for row in rows):
            bot["text"] = prompts.get(bot["row"], "")
            _check(bot["text"], bot["crc"], "human_labelled.txt", source)
    return [
        Example(
            source,
            prompt_of(*(turn["text"] for turn in before)),
            tuple(map(bare, user["segments"])),
            tuple(map(tuple, user["labels"])),
            user.get("signals", {}),
        )
        for *before, user in (row["turns"] for row in rows)
    ]


def _check(text: str, crc: int, origin: str, source: str) -> None:
    if zlib.crc32(text.encode()) != crc:
        raise InvalidInputError(f"{origin} is not the release that the labels in {source} were made on")


def _keyed(row: dict[str, Any], corpus: Sequence[corpora.Conversation], source: str) -> Example:
    conversation, turn = corpus[row["conversation"]], row["turn"]
    text = conversation[turn].text
    _check(text, row["crc"], row["corpus"], source)
    spoken = iter(text[word.start : word.end] for word in words(text))
    segments = tuple(bare(" ".join(next(spoken, "") for _ in range(count))) for count in row["words"])
    before = prompt_of(conversation[turn - 1].text) if turn else ""
    return Example(source, before, segments, tuple(map(tuple, row["labels"])))
