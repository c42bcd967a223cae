"""Turns the data folder into a few small files of dialogues, so that the runs can happen on another machine."""

import csv
import json
import lzma
import random
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from midas_server.model.words import sentences
from midas_training import corpora
from midas_training.custom.dialogues import Dialogue, Row
from midas_training.labelled import COLUMNS

TAGGED = {"maptask": "Map Task", "swda": "SwDA", "mrda": "MRDA", "meld": "MELD"}
SPLITS = ("train", "val", "test")
#: The most utterances that one corpus gives to pretraining, so that typed chat does not drown the speech.
_SHARE = 120_000


def prepare(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for corpus in TAGGED:
        for split in SPLITS:
            dialogues = list(_meld(data, split) if corpus == "meld" else _piped(data, corpus, split))
            random.Random(0).shuffle(dialogues)
            _write(dialogues, folder / f"{corpus}-{split}.json.xz")
    _write_csv(load(folder, "maptask-train")[:10], folder / "maptask-ten.csv")
    _write_csv(load(folder, "maptask-test"), folder / "maptask-test.csv")
    _write([each for name in UNLABELLED for each in _unlabelled(data, name)], folder / "unlabelled.json.xz")


def load(folder: Path, name: str) -> list[Dialogue]:
    dialogues = json.loads(lzma.decompress((folder / f"{name}.json.xz").read_bytes()))
    return [[Row(*row) for row in each] for each in dialogues]


#: The shippable corpora whose readers give conversations. Of MRDA, that is the training split.
UNLABELLED = [name for name in corpora.SHIPPABLE if name not in {"ami", "clinc150", "hwu64", "slurp"}]


def _unlabelled(data: Path, name: str) -> Iterator[Dialogue]:
    """Users label turns or sentences, so every other conversation is cut into sentences."""
    conversations, left = corpora.read(name, data), _SHARE
    random.Random(0).shuffle(conversations)
    for number, lines in enumerate(conversations):
        cut = sentences if number % 2 else str.splitlines
        dialogue = [Row(speaker.lower(), part) for speaker, text in lines for part in cut(text) if part.strip()]
        if (left := left - len(dialogue)) < 0:
            return
        yield dialogue


def _piped(data: Path, corpus: str, split: str) -> Iterator[Dialogue]:
    """`speaker|text|label`, where MRDA's first label is that of its five classes."""
    files = corpora.files(corpus, data)
    patterns = [f"*{corpus}_data/{split}/*.txt"]
    if corpus == "maptask" and split != "train":  # these folders also hold files of other splits
        names = files(f"*metadata/{split}_split.txt")[0].decode().split()
        patterns = [f"*{corpus}_data/{split}/{name}.txt" for name in names]
    for content in (content for pattern in patterns for content in files(pattern)):
        cells = (line.split("|") for line in content.decode().splitlines())
        yield [Row(speaker.lower(), text, label) for speaker, text, label, *_ in cells]


def _meld(data: Path, split: str) -> Iterator[Dialogue]:
    [content] = corpora.files("meld", data)(f"*MELD/{split.replace('val', 'dev')}_sent_emo.csv")
    for _, rows in groupby(corpora.table(content), lambda row: row["Dialogue_ID"]):
        yield [Row(row["Speaker"].lower(), row["Utterance"], row["Emotion"]) for row in rows]


def _write(dialogues: list[Dialogue], path: Path) -> None:
    path.write_bytes(lzma.compress(json.dumps(dialogues, separators=(",", ":")).encode(), preset=2))


def _write_csv(dialogues: list[Dialogue], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [COLUMNS, *((number, *row) for number, each in enumerate(dialogues) for row in each)]
        )
