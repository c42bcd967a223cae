"""Trains the live head and the CRF of a model with its own tag set, together, on the same context layers."""

import math
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchcrf import CRF

from midas_server.model import decode, window
from midas_server.model.context import MOVES
from midas_server.model.manifest import Manifest
from midas_server.model.network import HIDDEN, Classifier
from midas_server.model.vocabulary import Floats, Ids
from midas_training import trainer
from midas_training.custom import loop
from midas_training.custom.windows import UNLABELLED, Batch, Windows
from midas_training.trainer import moved

#: The CRF learns from stretches this long. The library takes them a step at a time, and the layers see further anyway.
_CHAIN = 8
_ROUGHENED = 0.1
#: Below this many labelled utterances, overfitting is the main risk and every label counts.
SCARCE = 25_000
_TEMPERATURES = np.geomspace(1, 4, 13)


class Schedule(NamedTuple):
    size: int
    steps: int
    rate: float

    @classmethod
    def suited_to(cls, data: Windows, epochs: float | None = None) -> "Schedule":
        """More utterances get larger batches and fewer passes."""
        labelled = int((data.labels != UNLABELLED).sum())
        size = min(1024, max(32, round(3 * labelled**0.5)))
        # Unlabelled utterances fill the windows too.
        utterances = min(len(data.labels), 3 * labelled)
        passes = epochs or min(10, 10 * (5000 / labelled) ** 0.25)
        steps = max(1 if epochs else 80, math.ceil(passes * utterances / size))
        return cls(size, steps, 1.1e-4 * (size / 32) ** 0.55)


class Chances(NamedTuple):
    """Each label's probability for each utterance."""

    whole: Floats
    live: Floats


class Tagging(nn.Module):
    def __init__(self, manifest: Manifest, start: Classifier, pretrained: bool = True) -> None:
        """Without `pretrained`, only the utterance encoder comes from `start`."""
        super().__init__()
        torch.manual_seed(0)
        self.manifest, self.network = manifest, Classifier(manifest)
        self.network.encoder.load_state_dict(start.encoder.state_dict())
        for ours, theirs in ((self.network.scorer, start.scorer), (self.network.backward, start.backward)):
            weights = (theirs if pretrained else ours).context.state_dict()
            moves = weights["speakers"][: len(MOVES)]
            names = torch.cat(
                [torch.zeros(1, moves.shape[1]), 0.3 * torch.randn(len(manifest.speakers), moves.shape[1])]
            )
            ours.context.load_state_dict(weights | {"speakers": (names[:, None] + moves).flatten(0, 1)})
        self.crf = CRF(len(manifest.labels), batch_first=True)
        # A stretch may start and end anywhere in a conversation, so these would have nothing to learn.
        for edge in (self.crf.start_transitions, self.crf.end_transitions):
            edge.requires_grad_(False).zero_()
        self.to(trainer.best_device())

    @property
    def transitions(self) -> Floats:
        transitions: Floats = self.crf.transitions.detach().cpu().numpy()
        return transitions

    def learn(
        self, data: Windows, schedule: Schedule, validation: Windows | None = None, checkpoint: Path | None = None
    ) -> int:
        """Returns the number of steps that did best on `validation`."""
        labelled = data.labels != UNLABELLED
        if labelled.sum() < SCARCE:
            self.network.encoder.tokens.requires_grad_(False)  # too few of the words would ever be seen
            for dropout in self.modules():
                if isinstance(dropout, nn.Dropout):
                    dropout.p = 0.2
        self.crf.transitions.detach().copy_(torch.from_numpy(_affinities(data)))
        plan = data.plan(schedule.size, schedule.steps, labelled)
        validate = (lambda: self._calibration(validation)[0]) if validation else None
        return loop.train(self, lambda spans: self._loss(data, spans), plan, schedule.rate, validate, checkpoint)

    def _loss(self, data: Windows, spans: Ids) -> Tensor:
        batch, count = Batch(data, spans), len(self.manifest.labels)
        batch.roughen(_ROUGHENED)
        known = np.where(batch.used, data.labels[batch.places], UNLABELLED)
        labels = moved(known, self)
        forward, backward = batch.read(self.network, batch.encoded(self.network.encoder))
        live, share = forward[..., -2 * count :].float().chunk(2, -1)
        emissions = (share + backward[..., -count:]) * moved(batch.used[..., None], self)
        loss = functional.cross_entropy(live.flatten(0, 1), labels.flatten(), ignore_index=UNLABELLED, reduction="sum")
        return (loss + chain_loss(self.crf, emissions, labels)) / int((known != UNLABELLED).sum())

    @torch.no_grad()
    def chances(self, data: Windows) -> Chances:
        """As a server would work them out, but in floating point."""

        def score(vectors: Floats, speakers: Ids, backward: bool) -> Floats:
            layers = self.network.backward if backward else self.network.scorer
            with trainer.autocast(self):
                outputs: Floats = layers(moved(vectors, self), moved(speakers, self)).float().cpu().numpy()
            return outputs

        vectors = data.vectors(self.network.encoder)
        reading = window.finished(window.read(data.layout, vectors, score, self.manifest, 8192))
        emissions, transitions = reading.emissions(), self.transitions
        whole = [decode.marginals(emissions[start:end], transitions) for start, end in pairwise(data.layout.bounds)]
        return Chances(np.concatenate(whole), decode.softmax(reading.live_logits()))

    def _calibration(self, data: Windows) -> tuple[float, float]:
        """The lowest log loss at any temperature, and that temperature.

        Plain log loss rises with overconfidence long before accuracy falls, and accuracy itself is too noisy.
        """
        known = data.labels != UNLABELLED
        logits = np.log(np.concatenate([each[known] for each in self.chances(data)]) + 1e-12)
        right = np.arange(len(logits)), np.tile(data.labels[known], 2)
        return min((-float(np.log(decode.softmax(logits / each)[right]).mean()), float(each)) for each in _TEMPERATURES)

    def temperature(self, validation: Windows) -> float:
        return self._calibration(validation)[1]

    @torch.no_grad()
    def soften(self, temperature: float) -> None:
        """Make the scores less sure of themselves."""
        for name, parameter in self.named_parameters():
            if ".head." in name or name.startswith("crf."):
                parameter.div_(temperature)


def chain_loss(crf: CRF, emissions: Tensor, labels: Tensor) -> Tensor:
    """Minus the log probability of the known labels, summed over all labels that the others could have.

    That is the gap between one path's likelihood among the paths that agree with the labels, and among all paths.
    """
    length = min(_CHAIN, labels.shape[1])
    spare = -labels.shape[1] % length
    emissions = functional.pad(emissions, (0, 0, 0, spare)).reshape(-1, length, crf.num_tags)
    labels = functional.pad(labels, (0, spare), value=UNLABELLED).reshape(-1, length)
    path = labels.clamp(min=0)
    ruled_out = (labels != UNLABELLED)[..., None] & (path[..., None] != torch.arange(crf.num_tags, device=path.device))
    both = torch.cat([emissions + HIDDEN * ruled_out, emissions])
    mask = torch.ones(both.shape[:2], dtype=torch.bool, device=both.device)
    likelihoods: Tensor = crf(both, path.repeat(2, 1), mask, reduction="none")
    agreeing, free = likelihoods.chunk(2)
    return (agreeing - free).sum()


def _affinities(data: Windows) -> Floats:
    """Where transitions start, since they move little in a short run: from how much more often than by chance."""
    count, labels = len(data.manifest.labels), data.labels
    pairs = np.delete(np.stack([labels[:-1], labels[1:]], 1), np.array(data.layout.bounds[1:-1], int) - 1, 0)
    pairs = pairs[(pairs != UNLABELLED).all(1)]
    seen = np.bincount(pairs @ [count, 1], minlength=count**2).reshape(count, count)
    expected = seen.sum(1, keepdims=True) * seen.sum(0) / max(1, len(pairs))
    affinities: Floats = (0.5 * np.log((seen + 1) / (expected + 1))).astype(np.float32)
    return affinities
