"""Fine-tunes a MIDAS model on a user's labelled logs, while replay of its own outputs keeps the rest in place."""

import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from midas import InvalidInputError
from midas_server.model.context import act_windows
from midas_server.model.manifest import SEGMENTER, TOKENIZER
from midas_server.model.model import Model
from midas_server.model.network import Classifier
from midas_server.model.words import normalise
from midas_training import evaluation, logs, measures, pool, student, targets, trainer
from midas_training.examples import DATA, Example, read_packed
from midas_training.export import write_classifier
from midas_training.folders import new_folder
from midas_training.labelled import Conversation
from midas_training.scorecard import signals

#: The fewest and the most passes over the labelled turns. Between them, a small log gets enough for `_ENOUGH` turns.
_PASSES, _ENOUGH = (8, 50), 1000
#: Replayed turns for each of the user's own, and the fewest.
_REPLAY, _LEAST_REPLAY = 2, 2000
_DRIFT_TURNS = 1000
_HELD_OUT = 5
_RATE = 2e-4


def adapt(conversations: Sequence[Conversation], start: Path, out: Path, path: Path | str = "input") -> dict[str, Any]:
    """Write the adapted model to `out`, and return its report. `path` names the conversations' file in errors.

    One labelled conversation in five is kept from training, for the report.
    """
    before, rng = logs.midas_model(start), random.Random(0)
    turns = [[reply.example for reply in logs.replies(before, each, path)] for each in conversations]
    labelled = [each for each in turns if any(map(_has_labels, each))]
    if len(labelled) < 2:
        raise InvalidInputError(f"{path} needs labelled user turns in two conversations or more: one is held out")
    rng.shuffle(labelled)
    kept = max(1, len(labelled) // _HELD_OUT)
    held_out = [row for each in labelled[:kept] for row in each]
    own = [
        row for each in labelled[kept:] + [each for each in turns if not any(map(_has_labels, each))] for row in each
    ]
    written = [row for file in sorted(DATA.glob("written/*.xz")) for row in read_packed(file) if pool.fits(row)]
    rng.shuffle(written)
    watched, written = written[:_DRIFT_TURNS], written[_DRIFT_TURNS:]

    with new_folder(out) as folder:
        _train(before, _lessons(own, written, before.manifest.context_layers.positions - 1, rng), folder)
        after = Model(folder, "cpu")
        models = {"before": before, "after": after}
        report = {
            "held_out": {name: evaluation.f1(evaluation.example_rows(each, held_out)) for name, each in models.items()},
            "replay_rows": {
                name: evaluation.f1(evaluation.example_rows(each, watched)) for name, each in models.items()
            },
            "unchanged_on_replay_rows": _unchanged(before, after, watched),
        }
        sources = [*before.manifest.sources, f"{len(labelled) - kept} labelled conversations of its owner"]
        before.manifest.model_copy(update={"scores": report, "sources": sources}).write(folder)
    return report


def _has_labels(row: Example) -> bool:
    return any(acts and normalise(text) for text, acts in zip(row.segments, row.labels, strict=False))


def _lessons(own: list[Example], written: list[Example], room: int, rng: random.Random) -> list[Example]:
    """Only the user's labels are kept. Their unlabelled turns are few, for they pull towards the old answers."""
    own = [
        Example(row.source, row.prompt, tuple(segments), tuple(labels))
        for row in own
        for segments, labels in zip(act_windows(row.segments, room), act_windows(row.labels, room), strict=True)
    ]
    taught = [row for row in own if _has_labels(row)]
    unlabelled = [row for row in own if not any(row.labels)]
    passes = int(np.clip(_ENOUGH // len(taught), *_PASSES))
    replay = rng.choices(written, k=max(_LEAST_REPLAY, _REPLAY * passes * len(taught)))
    replay += [pool.cut_off(row, rng) or row for row in replay[::10]]
    replay += rng.sample(unlabelled, min(len(unlabelled), len(taught)))
    return taught * passes + [Example(*row[:3]) for row in replay]


def _train(start: Model, lessons: list[Example], folder: Path) -> None:
    torch.manual_seed(0)
    network = Classifier.read(start.folder).to(trainer.best_device())
    network.encoder.tokens.requires_grad_(False)

    def turns(rows: list[Example]) -> student.Turns:
        return student.Turns(rows, start.vocabulary, start.manifest.encoder.positions)

    inputs, known = turns(lessons), targets.known(lessons)
    wanted = np.where(np.isnan(known), student.predict(network, inputs), known)
    student.teach(network, inputs, wanted, epochs=1, size=32, rate=_RATE)
    typical = turns(lessons[:: len(lessons) // 1000])
    write_classifier(network, start.manifest, folder, lambda floats: student.predict(floats, typical))
    shutil.copyfile(start.folder / TOKENIZER, folder / TOKENIZER)
    shutil.copytree(start.folder / SEGMENTER, folder / SEGMENTER, copy_function=shutil.copyfile)


def _unchanged(before: Model, after: Model, rows: list[Example]) -> measures.Figures:
    """The paper's measure of the new acts against the old, and the share of each signal's decisions that stand."""
    acts = zip(*(evaluation.example_rows(model, rows) for model in (before, after)), strict=True)
    same = {"acts": [measures.row_f1(old.predicted, new.predicted) for old, new in acts if old.predicted]}
    for name in signals.NAMES:
        asked = [signals.Case(row, name, None, False) for row in rows]
        same[name] = [
            old == new for old, new in zip(*(signals.decisions(each, asked) for each in (before, after)), strict=True)
        ]
    return {name: measures.percent(sum(values), len(values)) for name, values in same.items()}
