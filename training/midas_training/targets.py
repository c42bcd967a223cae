"""What teachers and students are trained to give: a row for each segment, of act scores and then signals."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from midas import Act
from midas_server.model.decode import ANSWERS, FLAGS
from midas_server.model.vocabulary import Floats
from midas_training.examples import Example

COLUMNS: dict[str, int] = {name: column for column, name in enumerate([*Act, *ANSWERS, *FLAGS])}
ACTS = slice(len(Act))
ANSWER = slice(len(Act), len(Act) + len(ANSWERS))
SIGNALS = slice(len(Act), None)


def known(examples: Sequence[Example]) -> Floats:
    """NaN where nothing is known. A turn's signals are on its last segment's row."""
    targets = np.full((sum(len(example.segments) for example in examples), len(COLUMNS)), np.nan, np.float32)
    row = 0
    for example in examples:
        for place, acts in enumerate(example.labels, row):
            if acts:
                targets[place, ACTS] = 0
                targets[place, [COLUMNS[act] for act in acts]] = 1
        row += len(example.segments)
        for name, value in example.signals.items():
            if name == "answer":
                targets[row - 1, ANSWER] = 0
                targets[row - 1, COLUMNS[value]] = 1
            else:
                targets[row - 1, COLUMNS[name]] = value
    return targets


def probabilities(logits: Tensor) -> Tensor:
    chances = logits.float().sigmoid()
    chances[:, ANSWER] = logits[:, ANSWER].float().softmax(-1)
    return chances


def loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy over what is known: binary for acts and flags, and one choice among the answers."""
    logits, filled = logits.float(), targets.float().nan_to_num()
    losses = functional.binary_cross_entropy_with_logits(logits, filled, reduction="none")
    answers = -filled[:, ANSWER] * logits[:, ANSWER].log_softmax(-1)
    losses = torch.cat([losses[:, ACTS], answers, losses[:, ANSWER.stop :]], 1)
    return (losses * ~targets.isnan()).sum() / len(logits)
