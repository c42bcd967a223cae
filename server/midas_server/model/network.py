"""The classifier's network, in torch. Only the GPU path and training import this."""

from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from midas_server.model.context import MOVES
from midas_server.model.decode import SIGNAL_OUTPUTS
from midas_server.model.manifest import WEIGHTS, Manifest, Shape, WindowContext
from midas_server.model.vocabulary import PAD

#: Added to the attention logits of hidden positions. It is finite in fp16.
HIDDEN = -1e4
NORM_EPSILON = 1e-5


class Attention(nn.Module):
    """Multi-head attention over projected inputs. A module of its own, so that export can swap in a fused kernel."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, projected: Tensor, bias: Tensor) -> Tensor:
        query, key, value = projected.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        return attended.transpose(1, 2).flatten(2)


class Layer(nn.Module):
    """A Transformer layer laid out as BERT's, so that it can start from a pretrained one."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.project = nn.Linear(shape.width, 3 * shape.width)
        self.attend = Attention(shape.heads)
        self.merge = nn.Linear(shape.width, shape.width)
        self.attention_norm = nn.LayerNorm(shape.width, NORM_EPSILON)
        self.up = nn.Linear(shape.width, shape.feedforward)
        self.down = nn.Linear(shape.feedforward, shape.width)
        self.feedforward_norm = nn.LayerNorm(shape.width, NORM_EPSILON)
        self.dropout = nn.Dropout(0.1)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        states = self.attention_norm(states + self.dropout(self.merge(self.attend(self.project(states), bias))))
        output: Tensor = self.feedforward_norm(states + self.dropout(self.down(functional.gelu(self.up(states)))))
        return output


class Stack(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.width, NORM_EPSILON)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        output: Tensor = self.norm(states)
        for layer in self.layers:
            output = layer(output, bias)
        return output


class Encoder(nn.Module):
    """Padded token ids `[texts, tokens]` to one vector a text."""

    def __init__(self, vocabulary: int, shape: Shape) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, shape.width)
        self.positions = nn.Parameter(torch.zeros(shape.positions, shape.width))
        self.stack = Stack(shape)

    def states(self, ids: Tensor) -> Tensor:
        length = ids.shape[1]
        bias = ((ids == PAD) * HIDDEN)[:, None, None].expand(-1, 1, length, -1)
        states: Tensor = self.stack(self.tokens(ids) + self.positions[:length], bias)
        return states

    def forward(self, ids: Tensor) -> Tensor:
        states = self.states(ids)
        used = (ids != PAD).to(states.dtype)[:, None]
        return ((used / used.sum(-1, keepdim=True)) @ states).squeeze(1)


class ContextLayers(nn.Module):
    """Utterance vectors `[contexts, utterances, width]` and their speakers to vectors in context.

    Attention is causal, so padding on the right needs no mask. Order enters as a learnt bias by distance.
    """

    def __init__(self, speakers: int, shape: Shape) -> None:
        super().__init__()
        self.speakers = nn.Parameter(torch.randn(speakers, shape.width) * 0.3)
        slopes = torch.logspace(0, -6, shape.heads, base=2)
        self.distances = nn.Parameter(-slopes[:, None] * torch.arange(shape.positions))
        self.stack = Stack(shape)

    def forward(self, vectors: Tensor, speakers: Tensor) -> Tensor:
        place = torch.arange(vectors.shape[1], device=vectors.device)
        distance = place[:, None] - place
        bias = torch.where(
            distance < 0, HIDDEN, self.distances.index_select(1, distance.abs().flatten()).unflatten(1, distance.shape)
        )
        states: Tensor = self.stack(vectors + functional.embedding(speakers, self.speakers), bias[None])
        return states


class Scorer(nn.Module):
    """The context layers and the head: logits `[contexts, utterances, outputs]`."""

    def __init__(self, speakers: int, outputs: int, shape: Shape) -> None:
        super().__init__()
        self.context = ContextLayers(speakers, shape)
        self.head = nn.Linear(shape.width, outputs)

    def forward(self, vectors: Tensor, speakers: Tensor) -> Tensor:
        logits: Tensor = self.head(self.context(vectors, speakers))
        return logits


class Direction(nn.Module):
    """A scorer over a window, whose outputs start with the vectors in context. A starting point's have no more."""

    def __init__(self, speakers: int, outputs: int, shape: Shape) -> None:
        super().__init__()
        self.context = ContextLayers(len(MOVES) * (1 + speakers), shape)
        self.head = nn.Linear(shape.width, outputs) if outputs else None

    def forward(self, vectors: Tensor, speakers: Tensor) -> Tensor:
        states: Tensor = self.context(vectors, speakers)
        return states if self.head is None else torch.cat([states, self.head(states).to(states.dtype)], -1)


class Classifier(nn.Module):
    """Each child is exported as a graph of its own, under its attribute's name.

    With a window, `scorer` gives the logits of a live turn and then its share of the CRF's emissions. `backward`
    is given conversations in reverse, and gives the other share.
    """

    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        outputs = len(manifest.labels) + SIGNAL_OUTPUTS * manifest.signals
        self.encoder = Encoder(manifest.vocabulary, manifest.encoder)
        self.scorer: Scorer | Direction
        if isinstance(manifest.context, WindowContext):
            self.scorer = Direction(len(manifest.speakers), 2 * outputs, manifest.context_layers)
            self.backward = Direction(len(manifest.speakers), outputs, manifest.context_layers)
        else:
            self.scorer = Scorer(len(manifest.speakers), outputs, manifest.context_layers)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The folder's int8 weights, as floats."""
        manifest = Manifest.read(folder)
        network, stored = cls(manifest), load_file(manifest.encoder_folder(folder) / WEIGHTS)
        if manifest.encoder_digest:
            stored |= load_file(folder / WEIGHTS)
        for name, module in network.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                weight = stored[f"{name}.weight"] * stored[f"{name}.scale"]
                stored[f"{name}.weight"] = weight.T if isinstance(module, nn.Linear) else weight
        network.load_state_dict({name: stored[name] for name in network.state_dict()})
        return network.eval()
