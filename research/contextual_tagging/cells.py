"""One cell is a corpus, a number of training dialogues and a setting. Each is kept in a JSON file of its own."""

import json
import time
from pathlib import Path
from typing import NamedTuple

import torch

from midas_server.model.manifest import TOKENIZER
from midas_server.model.network import Classifier
from midas_server.model.vocabulary import Vocabulary
from midas_training import trainer
from midas_training.custom import fit, pretrain
from midas_training.custom.dialogues import Row, described, label_counts
from midas_training.custom.tagging import Schedule, Tagging
from midas_training.custom.windows import Windows
from research.contextual_tagging.corpora import SPLITS, load

SETTINGS = ("pretrained", "random", "frozen", "no context")
#: The last of each is the whole training split.
DIALOGUES = {"maptask": (3, 10, 30, 102), "swda": (10, 100, 1115), "mrda": (2, 10, 51), "meld": (100, 300, 1038)}
_UTTERANCES_A_DIALOGUE = {"maptask": 209, "swda": 173, "mrda": 1472, "meld": 10}


class Cell(NamedTuple):
    corpus: str
    dialogues: int
    setting: str

    @property
    def name(self) -> str:
        return "-".join(map(str, self)).replace(" ", "_")


def cells() -> list[Cell]:
    """Longest first, which keeps every process busy to the end."""
    found = [Cell(corpus, size, each) for corpus, sizes in DIALOGUES.items() for size in sizes for each in SETTINGS]
    found.append(Cell("maptask", 10, "frozen encoder"))
    return sorted(found, key=lambda cell: -cell.dialogues * _UTTERANCES_A_DIALOGUE[cell.corpus])


def run(cell: Cell, prepared: Path, start: Path, results: Path, threads: int) -> str:
    """Train with `fit`'s defaults, stop by the validation split, and score the test split once."""
    torch.set_num_threads(threads)
    started, origin = time.monotonic(), pretrain.checked(start)
    splits = [load(prepared, f"{cell.corpus}-{split}") for split in SPLITS]
    splits[0] = splits[0][: cell.dialogues]
    if cell.setting == "no context":
        splits = [[[Row("", row.text, row.label)] for each in split for row in each] for split in splits]
    # Labels that a small training set lacks stay in the tag set, and count as errors.
    labels = sorted(label_counts([each for split in splits for each in split]))
    manifest = described(splits[0], origin, cell.name).model_copy(update={"labels": labels})
    vocabulary = Vocabulary(origin.encoder_folder(start) / TOKENIZER)
    data, validation, test = (Windows(split, manifest, vocabulary) for split in splits)

    tagging = Tagging(manifest, Classifier.read(start), pretrained=cell.setting not in ("random", "no context"))
    if cell.setting == "frozen":
        for direction in (tagging.network.scorer, tagging.network.backward):
            direction.context.requires_grad_(False).speakers.requires_grad_(True)
    if cell.setting == "frozen encoder":
        tagging.network.encoder.requires_grad_(False)
    schedule = Schedule.suited_to(data)
    best = tagging.learn(data, schedule, validation)
    device, scores = trainer.device_of(tagging), fit.scores(tagging, test, data)["held_out"]
    result = cell._asdict() | {
        "utterances": len(data.labels),
        "punctuation": bool(data.bare),
        "steps": schedule.steps,
        "best_step": best,
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu",
        "test": scores,
    }
    (partial := results / f"{cell.name}.new").write_text(json.dumps(result) + "\n")
    partial.replace(results / f"{cell.name}.json")
    return f"{cell.name}: {scores['whole conversations']['accuracy']} ({time.monotonic() - started:.0f} s)"
