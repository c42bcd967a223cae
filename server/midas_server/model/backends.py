"""Where the classifier runs. A back end only encodes texts and scores contexts."""

import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from midas import ModelError
from midas_server.model.manifest import Manifest, WindowContext
from midas_server.model.vocabulary import Floats, Ids, padded

Device = Literal["auto", "cpu", "cuda"]

# One call to ONNX Runtime costs about as much as this many tokens, so less padding is not worth another call.
_PADDING_PER_CALL = 8
# Larger batches are no faster, and their scratch memory would stay allocated.
_TOKENS_PER_CALL = 512
#: ONNX Runtime's fused add-and-normalise kernel takes several times as long as the two that it replaces.
SLOW_FUSIONS = ("SkipLayerNormFusion",)


class Backend(Protocol):
    device: str

    def encode(self, texts: Sequence[Sequence[int]]) -> Floats:
        """One vector for each list of token ids."""

    def score(self, vectors: Floats, speakers: Ids, backward: bool = False) -> Floats:
        """Outputs `[contexts, utterances, outputs]` for contexts that are padded on the right.

        Only a model with a window has `backward` layers. They take contexts in reverse.
        """


class OnnxBackend:
    """int8 on the CPU. Activation scales are fixed at export, so a text's scores don't depend on its batch."""

    device = "cpu"

    def __init__(self, folder: Path, threads: int) -> None:
        # Its official builds report usage to Microsoft unless this is set before they load.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # it plans and keeps a layout for every input shape
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        manifest = Manifest.read(folder)
        graphs = [manifest.encoder_folder(folder) / "encoder.onnx", folder / "scorer.onnx"]
        if isinstance(manifest.context, WindowContext):
            graphs.append(folder / "backward.onnx")
        self._encoder, *self._scorers = (
            onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=SLOW_FUSIONS)
            for graph in graphs
        )

    def encode(self, texts: Sequence[Sequence[int]]) -> Floats:
        if len(texts) == 1:
            return self._encode(texts)
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors = np.concatenate([self._encode(batch) for batch in _like_lengths([texts[index] for index in order])])
        return vectors[np.argsort(order)]

    def _encode(self, texts: Sequence[Sequence[int]]) -> Floats:
        vectors: Floats = self._encoder.run(None, {"ids": padded(texts)})[0]
        return vectors

    def score(self, vectors: Floats, speakers: Ids, backward: bool = False) -> Floats:
        step, scorer = max(1, _TOKENS_PER_CALL // speakers.shape[1]), self._scorers[backward]
        parts = [
            scorer.run(None, {"vectors": vectors[at : at + step], "speakers": speakers[at : at + step]})[0]
            for at in range(0, len(vectors), step)
        ]
        logits: Floats = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return logits


def _like_lengths(ascending: list[Sequence[int]]) -> Iterator[list[Sequence[int]]]:
    batch: list[Sequence[int]] = []
    tokens = 0
    for text in ascending:
        size = len(batch) * len(text)
        if size - tokens > _PADDING_PER_CALL or size >= _TOKENS_PER_CALL:
            yield batch
            batch, tokens = [], 0
        batch.append(text)
        tokens += len(text)
    yield batch


def open_backend(folder: Path, device: Device, threads: int) -> Backend:
    """`auto` takes the GPU if there is one and torch can use it."""
    if device not in ("auto", "cpu", "cuda"):
        raise ModelError(f"device must be auto, cpu or cuda, not {device!r}")
    missing = None if device == "cpu" else _why_no_cuda()
    if device == "cuda" and missing:
        raise ModelError(f"can't use device cuda: {missing}; or use device cpu")
    if device == "cpu" or missing:
        return OnnxBackend(folder, threads)
    from midas_server.model.torch_backend import TorchBackend

    return TorchBackend(folder, "cuda")


def _why_no_cuda() -> str | None:
    # The driver is asked first, because importing torch takes seconds and 200 MB.
    import ctypes

    try:
        if ctypes.CDLL("libcuda.so.1").cuInit(0):
            return "the NVIDIA driver finds no GPU"
    except OSError:
        return "this machine has no NVIDIA driver"
    if not (find_spec("torch") and find_spec("safetensors")):
        return "torch is not installed: install midas-dialog's `gpu` extra"
    import torch

    return None if torch.cuda.is_available() else "this build of torch has no CUDA support for the GPU"
