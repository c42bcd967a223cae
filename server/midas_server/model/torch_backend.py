"""The classifier through torch: fp16 and CUDA graphs on a GPU, plain fp32 on the CPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from midas_server.model.manifest import Manifest
from midas_server.model.network import Classifier
from midas_server.model.vocabulary import Floats, Ids, padded

_ROWS = (1, 8, 64, 512)
_LENGTHS = (4, 8, 16, 32, 64, 128)


class TorchBackend:
    def __init__(self, folder: Path, device: str) -> None:
        self.device = device
        manifest, network = Manifest.read(folder), Classifier.read(folder).requires_grad_(False)
        self._encoder: _Eager | _Graphs = _Eager(network.encoder)
        scorers = [module for module in network.children() if module is not network.encoder]
        self._scorers: list[_Eager | _Graphs] = [_Eager(scorer) for scorer in scorers]
        if device == "cuda":
            network.half().cuda()
            whole, vector = torch.zeros((), dtype=torch.int64), torch.zeros(manifest.encoder.width)
            self._encoder = _Graphs(network.encoder, manifest.encoder.positions, [whole])
            self._scorers = [_Graphs(scorer, manifest.context_layers.positions, [vector, whole]) for scorer in scorers]

    def encode(self, texts: Sequence[Sequence[int]]) -> Floats:
        return self._encoder(padded(texts))

    def score(self, vectors: Floats, speakers: Ids, backward: bool = False) -> Floats:
        return self._scorers[backward](vectors, speakers)


class _Eager:
    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def __call__(self, *inputs: NDArray[Any]) -> Floats:
        output: Floats = self._module(*map(torch.from_numpy, inputs)).numpy()
        return output


class _Graph:
    """One shape's copy in, forward pass and copy out, captured between pinned buffers on a stream of its own."""

    def __init__(self, module: nn.Module, inputs: list[Tensor], stream: torch.cuda.Stream) -> None:
        def forward() -> Tensor:
            moved = (each.cuda(non_blocking=True) for each in pinned)
            output: Tensor = module(*(each.half() if each.is_floating_point() else each for each in moved))
            return output.float()

        pinned = [each.pin_memory() for each in inputs]
        self._stream, self._graph = stream, torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            output = torch.empty(forward().shape, pin_memory=True)
        with torch.cuda.graph(self._graph, stream=stream):
            output.copy_(forward(), non_blocking=True)
        self._inputs, self._output = [each.numpy() for each in pinned], output.numpy()

    def start(self, inputs: list[NDArray[Any]]) -> None:
        self._rows, self._length = inputs[0].shape[:2]
        for buffer, array in zip(self._inputs, inputs, strict=True):
            buffer[: self._rows, : self._length] = array
            buffer[: self._rows, self._length :] = 0
        with torch.cuda.stream(self._stream):
            self._graph.replay()

    def finish(self) -> Floats:
        self._stream.synchronize()
        output: Floats = self._output[: self._rows]
        return (output[:, : self._length] if output.ndim == 3 else output).copy()


class _Graphs:
    """A module as CUDA graphs over bucketed shapes, all captured at start-up so that no caller waits for one.

    A large batch alternates between two lanes: one's copies overlap the other's compute.
    """

    def __init__(self, module: nn.Module, longest: int, cells: list[Tensor]) -> None:
        self._module = module  # a graph holds only the addresses of the weights
        self._lengths = [length for length in _LENGTHS if length < longest] + [longest]
        streams = [torch.cuda.Stream(), torch.cuda.Stream()]
        self._graphs = {
            (rows, length): [
                _Graph(module, [cell.new_ones(rows, length, *cell.shape) for cell in cells], stream)
                for stream in (streams if rows == _ROWS[-1] else streams[:1])
            ]
            for rows in _ROWS
            for length in self._lengths
        }

    def __call__(self, *inputs: NDArray[Any]) -> Floats:
        count, longest = inputs[0].shape[:2]
        rows = next((rows for rows in _ROWS if rows >= count), _ROWS[-1])
        lanes = self._graphs[rows, next(length for length in self._lengths if length >= longest)]
        outputs: list[Floats] = []
        running: list[_Graph] = []
        for turn, at in enumerate(range(0, count, rows)):
            if len(running) == len(lanes):
                outputs.append(running.pop(0).finish())
            running.append(lanes[turn % len(lanes)])
            running[-1].start([array[at : at + rows] for array in inputs])
        outputs += [graph.finish() for graph in running]
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)
