"""Readers for the public corpora, straight from `<data>/corpora/<name>/<name>.tar.xz`.

Row keys in `data/` count conversations and turns as these readers yield them, so their order is a format.
"""

import csv
import io
import json
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from midas import InvalidInputError


class Line(NamedTuple):
    """One speaker's turn. A newline in `text` is a boundary that the corpus itself marks."""

    speaker: str
    text: str


Conversation = list[Line]
Files = Callable[[str], list[bytes]]

USER, BOT = "user", "bot"
CIRCA_TRAIN, CIRCA_RESERVED = "scenario[0-7]", "scenario[89]"


def read(name: str, data: Path) -> list[Conversation]:
    """Every conversation of a corpus. `mrda:test` names a split."""
    corpus, _, split = name.partition(":")
    reader = _READERS[corpus]
    return list(reader(files(corpus, data), split) if split else reader(files(corpus, data)))


def files(corpus: str, data: Path) -> Files:
    """A function from a glob to the contents of the archive's matching files, sorted by name."""
    archive = data / "corpora" / corpus / f"{corpus}.tar.xz"
    if not archive.is_file():
        raise InvalidInputError(f"{archive} is missing: docs/training.md lists what the data folder holds")

    def matching(pattern: str) -> list[bytes]:
        with tarfile.open(archive) as tar:
            found = {
                member.name: stream.read()
                for member in tar
                if fnmatch(member.name, pattern) and (stream := tar.extractfile(member))
            }
        return [found[name] for name in sorted(found)]

    return matching


def table(content: bytes, delimiter: str = ",") -> Iterator[dict[str, str]]:
    return csv.DictReader(io.StringIO(content.decode(errors="replace"), newline=""), delimiter=delimiter)


def _alternating(texts: Iterable[str]) -> Conversation:
    return [Line("AB"[index % 2], text) for index, text in enumerate(texts)]


def _merged(lines: Iterable[Line]) -> Conversation:
    return [
        Line(speaker, "\n".join(line.text for line in run))
        for speaker, run in groupby(lines, lambda line: line.speaker)
    ]


def _ami(files: Files) -> Iterator[Conversation]:
    # Words are stored by speaker, so a pause stands in for the end of a turn and no turn answers another.
    for content in files("*words/*.words.xml"):
        text, last = "", 0.0
        for word in ElementTree.fromstring(content).iter("w"):
            if text and not word.get("punc") and float(word.get("starttime", last)) - last > 1.5:
                yield [Line("A", text.strip())]
                text = ""
            text += ("" if word.get("punc") else " ") + (word.text or "")
            last = float(word.get("endtime", last))


def _ccpe(files: Files) -> Iterator[Conversation]:
    for block in re.split(r"\n\s*\n", files("*CCPE.txt")[0].decode().strip()):
        rows = (line.split("\t") for line in block.splitlines())
        yield _merged(Line(USER if row[0] == "USER" else BOT, row[1]) for row in rows if row[1] != "OVERALL")


def _chitchat(files: Files) -> Iterator[Conversation]:
    for chat in json.loads(files("*dataset.json")[0]).values():
        yield _alternating("\n".join(message["text"] for message in turn) for turn in chat["messages"])


def circa_rows(files: Files, scenarios: str) -> Iterator[dict[str, str]]:
    for content in files(f"*{scenarios}/*.tsv"):
        yield from table(content, "\t")


def _clinc150(files: Files) -> Iterator[Conversation]:
    for split in json.loads(files("*data_full.json")[0]).values():
        yield from ([Line(USER, text)] for text, _ in split)


def _convai2_wild(files: Files) -> Iterator[Conversation]:
    for content in files("*data_*.json"):
        for record in json.loads(content):
            yield _merged(Line(USER if t["sender_class"] == "Human" else BOT, t["text"]) for t in record["dialog"])


def _cornell_movie(files: Files) -> Iterator[Conversation]:
    for film in map(json.loads, files("*conv/m*.json")):
        for link in film["maleLinks"] + film["femaleLinks"] + film["crossGenderLinks"]:
            for scene in link["lines"]:
                yield _alternating(re.sub(r"</?\w>", "", line["text"]) for line in scene["dialogues"])


def _dbdc3(files: Files) -> Iterator[Conversation]:
    for log in map(json.loads, files("*/en/*.json")):
        yield _merged(Line(USER if turn["speaker"] == "U" else BOT, turn["utterance"]) for turn in log["turns"])


def _dstc10_spoken(files: Files) -> Iterator[Conversation]:
    # The log holds overlapping prefixes of each dialogue: keep the longest.
    logs = sorted(json.loads(files("*val/logs.json")[0]), key=len)
    for log in {log[0]["text"]: log for log in logs}.values():
        yield [Line(USER if turn["speaker"] == "U" else BOT, turn["text"]) for turn in log]


def _fed(files: Files) -> Iterator[Conversation]:
    for record in json.loads(files("*fed_data.json")[0]):
        if "response" not in record:
            lines = (line.partition(": ") for line in record["context"].splitlines())
            yield _merged(Line(USER if speaker == "User" else BOT, text) for speaker, _, text in lines)


def _hwu64(files: Files) -> Iterator[Conversation]:
    for content in files("*trainset/*.csv"):
        yield from ([Line(USER, row["answer_from_user"] or "")] for row in table(content, ";"))


def _mrda(files: Files, split: str = "train") -> Iterator[Conversation]:
    for content in files(f"*mrda_data/{split}/*.txt"):
        yield _merged(Line(*line.split("|")[:2]) for line in content.decode().splitlines())


def _personachat(files: Files) -> Iterator[Conversation]:
    for block in re.split(r"^1 ", files("*.txt")[0].decode(), flags=re.MULTILINE)[1:]:
        pairs = (line.partition(" ")[2].split("\t") for line in block.splitlines() if "\t" in line)
        yield _alternating(re.sub(r" ([,.?!])", r"\1", text) for pair in pairs for text in pair)


def _self_dialogue(files: Files) -> Iterator[Conversation]:
    blocked = set(files("*blocked_workers.txt")[0].decode().split())
    for content in files("*corpus/*.csv"):
        for row in table(content):
            if row["WorkerId"] not in blocked:
                texts = (row.get(f"Answer.sentence{number}") for number in range(1, 41))
                yield _alternating(text for text in texts if text and text != "{}")


def _slurp(files: Files) -> Iterator[Conversation]:
    return ([Line(USER, text)] for text in dict.fromkeys(files("*lm.txt")[0].decode().splitlines()))


def _synthetic_persona_chat(files: Files) -> Iterator[Conversation]:
    for content in files("*.csv"):
        for row in table(content):
            turns = re.findall(r"^User (\d): (.*)", row["Best Generated Conversation"], flags=re.MULTILINE)
            yield [Line(speaker, re.sub(r"\[.*?\]", "Sam", text)) for speaker, text in turns]


def _topical_chat(files: Files) -> Iterator[Conversation]:
    for content in files("*conversations/*.json"):
        for chat in json.loads(content).values():
            yield _alternating(turn["message"] for turn in chat["content"])


_READERS: dict[str, Callable[..., Iterator[Conversation]]] = {
    "ami": _ami,
    "ccpe": _ccpe,
    "chitchat": _chitchat,
    "clinc150": _clinc150,
    "convai2_wild": _convai2_wild,
    "cornell_movie": _cornell_movie,
    "dbdc3": _dbdc3,
    "dstc10_spoken": _dstc10_spoken,
    "fed": _fed,
    "hwu64": _hwu64,
    "mrda": _mrda,
    "personachat": _personachat,
    "self_dialogue": _self_dialogue,
    "slurp": _slurp,
    "synthetic_persona_chat": _synthetic_persona_chat,
    "topical_chat": _topical_chat,
}

#: Permissive and share-alike corpora: the only ones, with Circa's first eight scenarios, that shipped weights see.
SHIPPABLE = tuple(name for name in _READERS if name not in {"convai2_wild", "cornell_movie", "fed"})
