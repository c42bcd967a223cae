"""Writes a trained classifier as int8 weights, with the ONNX graphs that read them."""

import copy
import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.export import Dim

from midas_server.model.manifest import WEIGHTS, Manifest
from midas_server.model.network import Attention, Classifier

# Seven bits: x86 processors without VNNI saturate when they add products of full 8-bit weights.
_LINEAR_LEVELS = 63
_EMBEDDING_LEVELS = 127


def quantised(weight: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """int8 values and one scale a row."""
    scale = weight.detach().abs().amax(1, keepdim=True).clamp(min=1e-8) / levels
    return (weight.detach() / scale).round().to(torch.int8), scale


class _Linear(nn.Module):
    weight: Tensor
    scale: Tensor
    bias: Tensor
    input_scale: Tensor
    input_zero: Tensor

    def __init__(self, linear: nn.Linear, low: Tensor, high: Tensor) -> None:
        super().__init__()
        weight, scale = quantised(linear.weight, _LINEAR_LEVELS)
        step = (high - low).clamp(min=1e-6) / 255
        self.register_buffer("weight", weight.T.contiguous())
        self.register_buffer("scale", scale[:, 0])
        self.register_buffer("bias", linear.bias.detach())
        self.register_buffer("input_scale", step)
        self.register_buffer("input_zero", (-low / step).round().to(torch.uint8))

    def forward(self, states: Tensor) -> Tensor:
        steps = torch.onnx.ops.symbolic(
            "QuantizeLinear", (states, self.input_scale, self.input_zero), dtype=torch.uint8, shape=states.shape
        )
        return torch.onnx.ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (steps, self.weight, self.input_scale, self.scale, self.input_zero, None, self.bias),
            dtype=torch.float32,
            shape=(*states.shape[:-1], len(self.bias)),
            version=1,
        )


class _Embedding(nn.Module):
    weight: Tensor
    scale: Tensor

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        for name, tensor in zip(("weight", "scale"), quantised(embedding.weight, _EMBEDDING_LEVELS), strict=True):
            self.register_buffer(name, tensor)

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.weight).float() * nn.functional.embedding(ids, self.scale)


class _Attention(Attention):
    def forward(self, projected: Tensor, bias: Tensor) -> Tensor:
        query, key, value = projected.split(projected.shape[-1] // 3, -1)
        return torch.onnx.ops.symbolic(
            "com.microsoft::MultiHeadAttention",
            (query, key, value, None, None, bias),
            {"num_heads": self.heads},
            dtype=torch.float32,
            shape=query.shape,
            version=1,
        )


def write_classifier(
    network: Classifier, manifest: Manifest, folder: Path, calibrate: Callable[[Classifier], object]
) -> None:
    """`calibrate` runs typical inputs through the network it is given, on the CPU, to fix the activation scales."""
    network = copy.deepcopy(network).float().cpu().eval().requires_grad_(False)
    if manifest.encoder_digest:
        del network.encoder
    network = _int8(network, calibrate)
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.contiguous() for name, tensor in network.state_dict().items()}, folder / WEIGHTS)
    whole, vectors = torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 3, manifest.encoder.width)
    for name, module in network.named_children():
        inputs = {"ids": whole} if name == "encoder" else {"vectors": vectors, "speakers": whole}
        graph = _traced(module, inputs)
        _point_at_weights(graph, name, folder / WEIGHTS)
        (folder / f"{name}.onnx").write_bytes(graph.SerializeToString())
    manifest.write(folder)


def _int8(network: Classifier, calibrate: Callable[[Classifier], object]) -> Classifier:
    ranges: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def observe(module: nn.Module, inputs: tuple[Tensor]) -> None:
        low, high = ranges.get(module, (torch.tensor(0.0), torch.tensor(0.0)))
        ranges[module] = low.minimum(inputs[0].min().float()), high.maximum(inputs[0].max().float())

    for module in network.modules():
        if isinstance(module, nn.Linear):
            module.register_forward_pre_hook(observe)
    calibrate(network)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Linear):
            network.set_submodule(name, _Linear(module, *ranges[module]))
        elif isinstance(module, nn.Embedding):
            network.set_submodule(name, _Embedding(module))
        elif isinstance(module, Attention):
            network.set_submodule(name, _Attention(module.heads))
    return network.eval()


def _traced(module: nn.Module, inputs: dict[str, Tensor]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        shapes = {name: {0: Dim.DYNAMIC, 1: Dim.DYNAMIC} for name in inputs}
        program = torch.onnx.export(module, kwargs=inputs, dynamic_shapes=shapes, opset_version=20, verbose=False)
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    # The exporter's notes hold stack traces, with paths of the machine that trained the model.
    for part in (graph, graph.graph, *graph.graph.node, *graph.graph.input, *graph.graph.output):
        part.ClearField("metadata_props")
    for part in (*graph.graph.value_info, *graph.graph.initializer):
        part.ClearField("metadata_props")
    return graph


def _point_at_weights(graph: onnx.ModelProto, prefix: str, weights: Path) -> None:
    """Turn the graph's matrices into references into the safetensors file, so that they are stored once."""
    with weights.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_size))
    for tensor in graph.graph.initializer:
        if len(tensor.dims) == 2 and (entry := header.get(f"{prefix}.{tensor.name}")):
            start, end = entry["data_offsets"]
            onnx.external_data_helper.set_external_data(tensor, weights.name, 8 + header_size + start, end - start)
            tensor.ClearField("raw_data")
