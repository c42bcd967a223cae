"""Writes a trained segmenter as an int8 CTranslate2 encoder, with its one-logit head beside it."""

from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import Activation, TransformerEncoderModelSpec, TransformerEncoderSpec
from torch import nn

from midas_server.model.network import NORM_EPSILON, Encoder, Layer
from midas_server.model.segmenter import HEAD


def write_segmenter(encoder: Encoder, head: nn.Linear, folder: Path) -> None:
    layers = [layer for layer in encoder.stack.layers if isinstance(layer, Layer)]
    stack = TransformerEncoderSpec(
        len(layers), layers[0].attend.heads, pre_norm=False, activation=Activation.GELU, layernorm_embedding=True
    )
    stack.scale_embeddings = False
    stack.embeddings[0].weight = _array(encoder.tokens.weight)
    stack.position_encodings.encodings = _array(encoder.positions)
    _copy(encoder.stack.norm, stack.layernorm_embedding)
    for layer, spec in zip(layers, stack.layer, strict=True):
        _copy(layer.project, spec.self_attention.linear[0])
        _copy(layer.merge, spec.self_attention.linear[1])
        _copy(layer.attention_norm, spec.self_attention.layer_norm)
        _copy(layer.up, spec.ffn.linear_0)
        _copy(layer.down, spec.ffn.linear_1)
        _copy(layer.feedforward_norm, spec.ffn.layer_norm)

    model = TransformerEncoderModelSpec(stack)
    model.config.layer_norm_epsilon = NORM_EPSILON
    # CTranslate2 insists on a vocabulary, but is only ever given ids.
    model.register_vocabulary([str(index) for index in range(encoder.tokens.num_embeddings)])
    model.config.unk_token = model.config.bos_token = model.config.eos_token = "0"
    model.validate()
    model.optimize(quantization="int8")
    folder.mkdir(parents=True, exist_ok=True)
    model.save(str(folder))
    np.save(folder / HEAD, np.append(_array(head.weight)[0], _array(head.bias)))


def _array(parameter: Any) -> Any:
    return parameter.detach().float().cpu().numpy().copy()  # CTranslate2 quantises in place


def _copy(module: nn.Linear | nn.LayerNorm, spec: Any) -> None:
    names = ("weight", "bias") if isinstance(module, nn.Linear) else ("gamma", "beta")
    for name, parameter in zip(names, (module.weight, module.bias), strict=True):
        setattr(spec, name, _array(parameter))
