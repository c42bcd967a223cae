"""Where small encoders start: a slice of a pretrained BERT, with its spare vocabulary given to spoken words."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from midas_server.model.manifest import Shape
from midas_server.model.network import Encoder
from midas_server.model.vocabulary import NOTHING
from midas_server.model.words import normalise

_NAMES = {
    "merge": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "feedforward_norm": "output.LayerNorm",
}


def write_tokenizer(base: str, texts: Iterable[str], path: Path) -> None:
    """The base's tokenizer, with its unused entries taken by the texts' commonest missing words ("dont", "mhmm")."""
    spec = json.loads(AutoTokenizer.from_pretrained(base).backend_tokenizer.to_str())
    vocabulary: dict[str, int] = spec["model"]["vocab"]
    counts: Counter[str] = Counter()
    for chunk, count in Counter(chunk for text in texts for chunk in text.split()).items():
        counts.update(dict.fromkeys(normalise(chunk).split(), count))
    missing = (word for word, _ in counts.most_common() if word not in vocabulary and word.isalpha())
    spare = [token for token, index in vocabulary.items() if token.startswith("[unused") and index != NOTHING]
    for token, word in zip(spare, missing, strict=False):
        vocabulary[word] = vocabulary.pop(token)
    spec |= {"padding": None, "truncation": None, "post_processor": None}
    path.write_text(json.dumps(spec, ensure_ascii=False, separators=(",", ":")), encoding="utf-8")


@torch.no_grad()
def pretrained(base: str, tokenizer: Path, shape: Shape) -> Encoder:
    """Evenly spaced layers of the base, each cut down to the shape's first rows and columns."""
    bert = AutoModel.from_pretrained(base)
    weights: dict[str, Tensor] = bert.state_dict()
    original = AutoTokenizer.from_pretrained(base).backend_tokenizer
    tokens = weights["embeddings.word_embeddings.weight"].clone()
    for word, index in Tokenizer.from_file(str(tokenizer)).get_vocab().items():
        if original.token_to_id(word) is None:
            # "dont" is "don't", whose pieces mean more than those of the misspelling.
            spellings = (f"{word[:-1]} {word[-1]}", word)
            pieces = min((original.encode(each, add_special_tokens=False).tokens for each in spellings), key=len)
            known = tokens[[original.token_to_id(piece) for piece in pieces]]
            tokens[index] = known.sum(0) / len(known) ** 0.5

    found = {
        "tokens.weight": tokens,
        # The base's first position only ever held its start token.
        "positions": weights["embeddings.position_embeddings.weight"][1:]
        + weights["embeddings.token_type_embeddings.weight"][0],
    }
    for kind in ("weight", "bias"):
        found[f"stack.norm.{kind}"] = weights[f"embeddings.LayerNorm.{kind}"]
        for ours in range(shape.layers):
            theirs = f"encoder.layer.{ours * bert.config.num_hidden_layers // shape.layers}"
            parts = [weights[f"{theirs}.attention.self.{part}.{kind}"] for part in ("query", "key", "value")]
            found[f"stack.layers.{ours}.project.{kind}"] = torch.cat([part[: shape.width] for part in parts])
            found |= {
                f"stack.layers.{ours}.{name}.{kind}": weights[f"{theirs}.{_NAMES[name]}.{kind}"] for name in _NAMES
            }
    encoder = Encoder(len(tokens), shape)
    for name, parameter in encoder.named_parameters():
        parameter.copy_(found[name][tuple(map(slice, parameter.shape))])
    return encoder
