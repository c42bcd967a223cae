"""Dialogues as the network is trained on them: batches of windows, read in both directions."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from midas_server.model.context import MOVES, Said, heard
from midas_server.model.manifest import Manifest, WindowContext
from midas_server.model.network import Classifier, Encoder
from midas_server.model.vocabulary import NOTHING, Floats, Ids, Vocabulary
from midas_server.model.window import Layout
from midas_server.model.words import normalise
from midas_training import student, trainer
from midas_training.custom.dialogues import Dialogue
from midas_training.trainer import Ragged, moved

UNLABELLED = -1


class Windows:
    """A batch is an array of `(start, length)`, in the layout's places."""

    def __init__(self, dialogues: Sequence[Dialogue], manifest: Manifest, vocabulary: Vocabulary) -> None:
        said = [[heard(Said(row.speaker, row.text), manifest) for row in each] for each in dialogues]
        self.layout, self.manifest = Layout.of(said, manifest.speakers), manifest
        index: dict[str | None, int] = {label: number for number, label in enumerate(manifest.labels)}
        self.labels = np.array([index.get(row.label, UNLABELLED) for each in dialogues for row in each])
        texts, longest, word = self.layout.texts, manifest.encoder.positions, cache(vocabulary.word)
        self.bare = 0
        """How far after a text's tokens are those of its words alone."""
        if isinstance(manifest.context, WindowContext) and manifest.context.punctuation:
            self.bare, texts = len(texts), [*texts, *map(normalise, texts)]
        pieces = ([piece for each in text.split() for piece in word(each)] or [NOTHING] for text in texts)
        self.tokens = Ragged(ids[: longest // 2] + ids[longest // 2 :][-longest // 2 :] for ids in pieces)

    def plan(self, size: int, steps: int, wanted: NDArray[np.bool_], seed: int = 0) -> list[Ids]:
        """Batches of about `size` utterances, from windows with a `wanted` place. Each pass cuts the windows anew."""
        rng, before = np.random.default_rng(seed), np.concatenate([[0], wanted.cumsum()])
        plan: list[Ids] = []
        while len(plan) < steps:
            longest = self.manifest.context_layers.positions // int(rng.choice([1, 2, 4]))
            spans = []
            for start, end in pairwise(self.layout.bounds):
                cuts = range(start + int(rng.integers(1, longest + 1)), end, longest) if end - start > longest else ()
                spans += [(a, b - a) for a, b in pairwise([start, *cuts, end]) if before[b] > before[a]]
            windows = np.array(spans)
            count = max(1, round(size / windows[:, 1].mean()))
            rows = trainer.batches(np.arange(len(windows)), windows[:, 1], count, 1, int(rng.integers(2**31)), 4)
            plan += [windows[each] for each in rows]
        return plan[:steps]

    def vectors(self, encoder: Encoder) -> Floats:
        """A vector for each of the layout's texts."""
        texts, lengths = np.arange(len(self.layout.texts)), self.tokens.lengths
        places, vectors = trainer.predict(
            encoder,
            lambda rows: encoder(moved(self.tokens.padded(rows), encoder)),
            texts,
            lengths,
            Ragged([[0]] * len(texts)),
        )
        return vectors[np.argsort(places)]

    def exercise(self, network: Classifier, vectors: Tensor | None = None) -> None:
        """Run typical windows through the network, for export. Given each text's vector, it needs no encoder."""
        for spans in self.plan(256, 8, np.ones(len(self.labels), bool)):
            batch = Batch(self, spans)
            batch.roughen(0.2)
            batch.read(network, batch.encoded(network.encoder) if vectors is None else vectors[batch.texts].float())


class Batch:
    """Arrays `[windows, utterances]`, in which short windows repeat their last place."""

    def __init__(self, windows: Windows, spans: Ids) -> None:
        self._windows = windows
        starts, lengths = spans.T[..., None]
        offsets = np.arange(lengths.max())
        self.used = offsets < lengths
        self.places = starts + np.minimum(offsets, lengths - 1)
        self.texts = windows.layout.text[self.places]
        self._mirror = (
            np.where(self.used, lengths - 1 - offsets, offsets) + len(offsets) * np.arange(len(spans))[:, None]
        )
        self._roles = [windows.layout.forward[self.places], windows.layout.backward[self.places]]

    def roughen(self, share: float) -> None:
        """Take the punctuation from some windows, and the speakers' names from some, as a live caller may."""
        bare, strangers = (torch.rand(2, len(self.places), 1) < share).numpy()
        self.texts = self.texts + bare * self._windows.bare
        self._roles = [np.where(strangers, roles % len(MOVES), roles) for roles in self._roles]

    def encoded(self, encoder: Encoder) -> Tensor:
        texts, inverse = np.unique(self.texts, return_inverse=True)
        vectors = student.encode(encoder, self._windows.tokens, texts)
        return _rows(vectors, moved(inverse.reshape(self.texts.shape), encoder))

    def read(self, network: Classifier, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Both directions' outputs, in the order of speech."""
        mirror, (forward, backward) = moved(self._mirror, network), self._roles
        mirrored = network.backward(_rows(vectors, mirror), moved(backward.flatten()[self._mirror], network))
        return network.scorer(vectors, moved(forward, network)), _rows(mirrored, mirror)


def _rows(vectors: Tensor, rows: Tensor) -> Tensor:
    return vectors.flatten(0, -2).index_select(0, rows.flatten()).view(*rows.shape, -1)
