"""Pretrains the context layers, with no labels, to predict the words of the next and the previous utterance."""

import hashlib
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from midas import InvalidInputError, ModelError
from midas_server.model.manifest import SHIPPED, STARTING_POINT, TOKENIZER, WEIGHTS, Manifest, WindowContext
from midas_server.model.network import Classifier
from midas_server.model.vocabulary import PAD, Ids, Vocabulary
from midas_training import trainer
from midas_training.custom import loop
from midas_training.custom.dialogues import Dialogue
from midas_training.custom.windows import Batch, Windows
from midas_training.folders import new_folder
from midas_training.trainer import moved

WINDOW = 64
#: The commonest word pieces are predicted. The rest are too rare to learn from, and would be most of the work.
_PREDICTED = 2048
_HELD_OUT = 200


def encoder_digest() -> str:
    """Changes whenever the shipped encoder is trained again."""
    with safe_open(SHIPPED / WEIGHTS, "np") as weights:
        return hashlib.sha256(weights.get_tensor("encoder.stack.layers.0.up.weight").tobytes()).hexdigest()[:16]


def checked(start: Path) -> Manifest:
    """The manifest of a folder that training can start from."""
    manifest = Manifest.read(start)
    if not isinstance(manifest.context, WindowContext):
        raise ModelError(f"{start} is a MIDAS model, not a pretrained starting point")
    if start != STARTING_POINT and manifest.encoder_digest not in (None, encoder_digest()):
        raise ModelError(f"{start} was pretrained over another release's encoder: run `midas-train pretrain` again")
    return manifest


class _Guessing(nn.Module):
    """The context layers, with a head for each direction that guesses which words the neighbour holds."""

    def __init__(self, network: Classifier, data: Windows) -> None:
        super().__init__()
        texts = np.bincount(data.layout.text)
        counts = np.bincount(data.tokens.values, texts.repeat(data.tokens.lengths), data.manifest.vocabulary)
        counts[PAD] = -1
        common = np.argsort(-counts)[:_PREDICTED]
        self._columns = np.full(len(counts), _PREDICTED)
        self._columns[common] = np.arange(_PREDICTED)
        self.prior = torch.from_numpy((counts[common] + 0.5) / (texts.sum() + 1)).float().logit(1e-6).clamp(max=0)
        self.network, width = network, data.manifest.context_layers.width
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 512), nn.GELU(), nn.Linear(512, _PREDICTED, bias=False)) for _ in range(2)
        )

    def loss(self, data: Windows, vectors: Tensor, spans: Ids, blind: bool = False) -> Tensor:
        """Per utterance, for both neighbours. `blind` guesses from the words' frequencies alone."""
        batch = Batch(data, spans)
        bags = torch.zeros(*batch.texts.shape, _PREDICTED + 1, device=vectors.device)
        words = self._columns[data.tokens.padded(batch.texts.flatten())].reshape(*batch.texts.shape, -1)
        bags = bags.scatter_(2, moved(words, self), 1)[..., :-1]
        forward, backward = batch.read(self.network, vectors[moved(batch.texts, self)].float())
        logits = torch.cat([self.heads[0](forward[:, :-1]), self.heads[1](backward[:, 1:])])
        logits = logits.float() * (not blind) + self.prior.to(logits.device)
        losses = functional.binary_cross_entropy_with_logits(
            logits, torch.cat([bags[:, 1:], bags[:, :-1]]), reduction="none"
        )
        paired = batch.used[:, 1:]
        return (losses.sum(-1) * moved(np.tile(paired, (2, 1)), self)).sum() / max(1, int(paired.sum()))


def pretrain(
    dialogues: Sequence[Dialogue], start: Path | None, out: Path, epochs: float, sources: Sequence[str] = ()
) -> dict[str, Any]:
    """Write a starting point to `out`, and return its held-out loss. With no `start`, the layers begin at random."""
    from midas_training.export import write_classifier

    dialogues = [each for each in dialogues if len(each) > 1]
    if len(dialogues) < 2:
        raise InvalidInputError("pretraining needs at least two conversations of two utterances or more")
    random.Random(0).shuffle(dialogues)
    held = min(_HELD_OUT, math.ceil(len(dialogues) / 20))
    torch.manual_seed(0)
    manifest, network = _beginning(start)
    with new_folder(out) as folder, loop.checkpoints(out, dialogues, manifest, epochs) as work:
        vocabulary = Vocabulary(SHIPPED / TOKENIZER)
        data, validation = (Windows(part, manifest, vocabulary) for part in (dialogues[held:], dialogues[:held]))
        network.encoder.requires_grad_(False)
        guessing = _Guessing(network, data).to(trainer.best_device())
        vectors, held_vectors = _vectors(network, data, work / "vectors"), _vectors(network, validation, work / "held")
        total, held_total = len(data.labels), len(validation.labels)
        held_plan = validation.plan(1024, math.ceil(held_total / 1024), np.ones(held_total, bool))

        @torch.no_grad()
        def validate(blind: bool = False) -> float:
            return float(np.mean([guessing.loss(validation, held_vectors, each, blind).item() for each in held_plan]))

        size = min(4096, max(128, round(6 * total**0.5)))
        plan, rate = data.plan(size, math.ceil(epochs * total / size), np.ones(total, bool)), 3e-4 * (size / 128) ** 0.4
        loop.train(
            guessing, lambda spans: guessing.loss(data, vectors, spans), plan, rate, validate, work / "pretraining"
        )
        losses = {"pretrained": validate(), "word frequencies alone": validate(blind=True)}
        report = {
            "validation": {name: {"loss": round(loss, 2), "utterances": held_total} for name, loss in losses.items()}
        }
        sources = [*manifest.sources, *(sources or [f"{total + held_total} unlabelled utterances of its owner"])]
        manifest = manifest.model_copy(update={"name": out.resolve().name, "scores": report, "sources": sources})
        write_classifier(network, manifest, folder, lambda floats: data.exercise(floats, vectors.cpu()))
    return report


def _vectors(network: Classifier, data: Windows, kept: Path) -> Tensor:
    """The encoder does not change, so each text is encoded once, however often the run is resumed."""
    if not kept.exists():
        trainer.log.info("encoding %d different utterances", len(data.layout.texts))
        loop.save(torch.from_numpy(data.vectors(network.encoder)).half(), kept)
    vectors: Tensor = torch.load(kept, trainer.device_of(network), weights_only=True)
    return vectors


def _beginning(start: Path | None) -> tuple[Manifest, Classifier]:
    if start:
        if not (manifest := checked(start)).encoder_digest:
            raise ModelError(f"{start} is a fitted model, not a pretrained starting point")
        return manifest.model_copy(update={"encoder_digest": encoder_digest()}), Classifier.read(start)
    shipped = Manifest.read(SHIPPED)
    manifest = Manifest(
        name="starting_point",
        labels=[],
        speakers=[],
        context=WindowContext(),
        signals=False,
        vocabulary=shipped.vocabulary,
        encoder=shipped.encoder,
        context_layers=shipped.context_layers.model_copy(update={"positions": WINDOW}),
        encoder_digest=encoder_digest(),
    )
    network = Classifier(manifest)
    network.encoder = Classifier.read(SHIPPED).encoder
    return manifest, network
