"""Trains the classifier that is served, on labels or on teachers' soft targets."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional

from midas_server.model.network import Classifier, Encoder
from midas_server.model.vocabulary import Floats, Ids, Vocabulary
from midas_server.model.words import normalise
from midas_training import targets, trainer
from midas_training.examples import Example
from midas_training.trainer import Ragged, moved

_BELIEF = 0.95


class Turns:
    """Examples as the classifier reads them: each is its prompt and its segments, as indices of distinct texts."""

    def __init__(self, examples: Sequence[Example], vocabulary: Vocabulary, longest: int) -> None:
        index: dict[str, int] = {}
        self.contexts = Ragged(
            [index.setdefault(text, len(index)) for text in (example.prompt, *example.segments)] for example in examples
        )
        self.segments = Ragged(range(len(example.segments)) for example in examples)
        self.texts = list(index)
        self.vectors: Tensor | None = None
        """Of `texts`, once `fix_encoder` has run."""
        word = cache(lambda chunk: vocabulary.text(normalise(chunk)))
        self.tokens = Ragged(
            [piece for chunk in text.split() for piece in word(chunk)][:longest] or vocabulary.text("")
            for text in index
        )


def encode(encoder: Encoder, tokens: Ragged, texts: Ids) -> Tensor:
    """Vectors for the texts. Short and long ones go apart, which saves most of the padding."""
    order = np.argsort(tokens.lengths[texts], kind="stable")
    groups = np.split(texts[order], [len(texts) // 2, len(texts) * 9 // 10])
    vectors = torch.cat([encoder(moved(tokens.padded(group), encoder)) for group in groups if len(group)])
    return vectors[moved(np.argsort(order), encoder)]


def fix_encoder(encoder: Encoder, turns: Turns) -> None:
    """Encode each text once, so that training on `turns` changes only the context layers, many times faster."""
    tokens = turns.tokens
    turns.vectors = trainer.vectors(encoder, lambda texts: encoder(moved(tokens.padded(texts), encoder)), tokens)


def forward(network: Classifier, turns: Turns, rows: Ids) -> tuple[Tensor, Ids, Tensor]:
    """Logits for each segment of the rows; and the texts that were encoded, with their vectors."""
    contexts, used = turns.contexts.padded(rows), turns.contexts.used(rows)
    texts, inverse = np.unique(contexts, return_inverse=True)
    vectors = encode(network.encoder, turns.tokens, texts) if turns.vectors is None else turns.vectors[texts]
    speakers = np.ones_like(contexts)
    speakers[:, 0] = 0
    inputs = functional.embedding(moved(inverse.reshape(contexts.shape), network), vectors)
    logits = network.scorer(inputs, moved(speakers, network))
    return logits.flatten(0, 1)[moved(np.flatnonzero(used & (speakers == 1)), network)], texts, vectors


def predict(network: Classifier, turns: Turns) -> Floats:
    """Probabilities, laid out as `targets.known` is."""
    rows, lengths = np.arange(len(turns.contexts.lengths)), 10 * turns.contexts.lengths
    places, chances = trainer.predict(
        network, lambda part: targets.probabilities(forward(network, turns, part)[0]), rows, lengths, turns.segments
    )
    return chances[np.argsort(places)]


@torch.no_grad()
def calibrate(network: Classifier, turns: Turns, wanted: Floats) -> None:
    """Platt scaling of the act scores, fitted on rows that training never saw and folded into the head.

    Model-made labels are more predictable than people's, so each true one is believed only in part.
    """
    scores, true = predict(network, turns)[:, targets.ACTS].clip(max=1 - 1e-6), wanted[:, targets.ACTS]
    # Near-zero scores would outnumber the ones that users set thresholds on.
    used = ~np.isnan(true) & (scores > 0.02)
    if len(np.unique(true[used])) == 2:
        logits, right = np.log(scores[used] / (1 - scores[used]))[:, None], _BELIEF * true[used]
        # Each score stands once as right and once as wrong, weighted by how far it is either.
        fitted = LogisticRegression().fit(np.r_[logits, logits], np.repeat([1, 0], len(right)), np.r_[right, 1 - right])
        head, scale, shift = network.scorer.head, fitted.coef_.item(), fitted.intercept_.item()
        assert head is not None
        head.weight[targets.ACTS] *= scale
        head.bias[targets.ACTS] = head.bias[targets.ACTS] * scale + shift


def teach(
    network: Classifier,
    turns: Turns,
    wanted: Floats,
    *,
    epochs: float,
    size: int,
    rate: float,
    meanings: Tensor | None = None,
) -> None:
    """`meanings` are general sentence vectors of `turns.texts`. Staying close to them keeps the encoder reusable."""
    width = network.encoder.tokens.embedding_dim
    projection = nn.Linear(width, width if meanings is None else meanings.shape[1]).to(trainer.device_of(network))

    def loss_of(rows: Ids) -> Tensor:
        logits, texts, vectors = forward(network, turns, rows)
        loss = targets.loss(logits, moved(wanted[turns.segments.places(rows)], network))
        if meanings is not None:
            loss = loss + 1 - functional.cosine_similarity(projection(vectors), meanings[moved(texts, network)]).mean()
        return loss

    lengths = turns.contexts.lengths
    plan = trainer.batches(np.arange(len(lengths)), lengths, size, epochs, seed=0, mixing=1)
    trainer.optimise(nn.ModuleList([network, projection]), loss_of, plan, rate, "classifier")
