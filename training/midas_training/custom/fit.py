"""From labelled conversations to a model folder with its own tag set."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, precision_recall_fscore_support

from midas_server.model.manifest import TOKENIZER, TRANSITIONS
from midas_server.model.network import Classifier
from midas_server.model.vocabulary import Vocabulary
from midas_training.custom import loop, pretrain
from midas_training.custom.dialogues import Dialogue, described, label_counts, split
from midas_training.custom.tagging import SCARCE, Schedule, Tagging
from midas_training.custom.windows import UNLABELLED, Windows
from midas_training.folders import new_folder
from midas_training.measures import percent


def fit(
    dialogues: Sequence[Dialogue],
    start: Path,
    out: Path,
    name: str,
    punctuation: bool = True,
    epochs: float | None = None,
) -> dict[str, Any]:
    """Write the model to `out`, and return its held-out scores. After an interrupt, the same call resumes."""
    from midas_training.export import write_classifier

    origin = pretrain.checked(start)
    manifest, parts = described(dialogues, origin, name, punctuation), split(dialogues)
    tokenizer = origin.encoder_folder(start) / TOKENIZER
    vocabulary, first = Vocabulary(tokenizer), Classifier.read(start)
    with new_folder(out) as folder, loop.checkpoints(out, dialogues, manifest, origin, epochs) as work:
        data, stop, held_out = (Windows(part, manifest, vocabulary) for part in parts)
        tagging, schedule = Tagging(manifest, first), Schedule.suited_to(data, epochs)
        best = tagging.learn(data, schedule, stop, work / "training")
        temperature, report = tagging.temperature(stop), scores(tagging, held_out, data)
        if label_counts(dialogues).total() < SCARCE:  # the held-out fifth is too dear to leave out
            data = Windows([each for each in dialogues if any(row.label for row in each)], manifest, vocabulary)
            tagging, longer = Tagging(manifest, first), Schedule.suited_to(data, epochs)
            # The rate falls linearly, so this much of the first run's learning came before its best step.
            learnt = 1 - (1 - best / schedule.steps) ** 2
            longer = longer._replace(steps=math.ceil(longer.steps * learnt))
            tagging.learn(data, longer, checkpoint=work / "training on all")
        tagging.soften(temperature)
        manifest = manifest.model_copy(update={"scores": report})
        write_classifier(tagging.network, manifest, folder, data.exercise)
        np.save(folder / TRANSITIONS, tagging.transitions)
        shutil.copyfile(tokenizer, folder / TOKENIZER)
    return report


def scores(tagging: Tagging, test: Windows, training: Windows) -> dict[str, Any]:
    """In percent, beside those of always giving the commonest label of `training`."""
    known, labels = test.labels != UNLABELLED, tagging.manifest.labels
    true, (whole, live) = test.labels[known], (each[known].argmax(1) for each in tagging.chances(test))
    commonest = np.full_like(true, np.bincount(training.labels[training.labels != UNLABELLED]).argmax())
    by_label = precision_recall_fscore_support(true, whole, labels=range(len(labels)), zero_division=0)
    return {
        "held_out": {
            way: {
                "accuracy": percent((predicted == true).mean()),
                "macro_f1": percent(f1_score(true, predicted, average="macro")),
                "weighted_f1": percent(f1_score(true, predicted, average="weighted")),
                "utterances": len(true),
            }
            for way, predicted in {"whole conversations": whole, "live": live, "commonest label": commonest}.items()
        },
        "labels": {
            label: {"precision": percent(precision), "recall": percent(recall), "f1": percent(f1), "utterances": int(n)}
            for label, precision, recall, f1, n in zip(labels, *by_label, strict=True)
        },
    }
