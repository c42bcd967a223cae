"""The one training loop, and the batching that feeds it."""

import copy
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from midas_server.model.vocabulary import Ids

log = logging.getLogger(__name__)
M = TypeVar("M", bound=nn.Module)


def best_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles anew for every input shape
    return torch.device("cuda")


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def moved(array: NDArray[Any], module: nn.Module) -> Tensor:
    return torch.from_numpy(array).to(device_of(module), non_blocking=True)


def autocast(module: nn.Module) -> torch.autocast:
    """bf16 where the hardware has it. Emulated, it is many times slower than fp32."""
    weight = next(module.parameters())
    fast = weight.is_cuda or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(weight.device.type, torch.bfloat16, enabled=fast and weight.dtype == torch.float32)


def for_labelling(module: nn.Module) -> nn.Module:
    """On a GPU, a copy in fp16, which is faster than mixed precision."""
    return copy.deepcopy(module).half() if device_of(module).type == "cuda" else module


def averaged(modules: Sequence[M]) -> M:
    """The mean of weights that were trained from one start. It has most of an ensemble's gain, and no more cost."""
    mean, weights = copy.deepcopy(modules[0]), [module.state_dict() for module in modules]
    mean.load_state_dict({name: torch.stack([each[name] for each in weights]).mean(0) for name in weights[0]})
    return mean


class Ragged:
    """Millions of integer lists in one array."""

    def __init__(self, rows: Iterable[Sequence[int]]) -> None:
        rows = list(rows)
        self.lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        self.starts = self.lengths.cumsum() - self.lengths
        self.values = np.fromiter(chain.from_iterable(rows), np.int32)

    def used(self, rows: Ids) -> NDArray[np.bool_]:
        """Which cells of `padded(rows)` hold a value."""
        lengths = self.lengths[rows]
        used: NDArray[np.bool_] = np.arange(lengths.max()) < lengths[:, None]
        return used

    def places(self, rows: Ids) -> Ids:
        """Where those rows' values lie in `values`, in order."""
        used = self.used(rows)
        places: Ids = (self.starts[rows, None] + np.arange(used.shape[1]))[used]
        return places

    def padded(self, rows: Ids, pad: int = 0) -> Ids:
        used = self.used(rows)
        array = np.full(used.shape, pad, np.int64)
        array[used] = self.values[self.places(rows)]
        return array


def batches(rows: Ids, lengths: Ids, size: int, epochs: float, seed: int, mixing: int = 8) -> list[Ids]:
    """Shuffled batches. Each run of `mixing` batches is sorted by length, which saves padding."""
    rng = np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(rows) for _ in range(int(np.ceil(epochs)))])[: int(epochs * len(rows))]
    found: list[Ids] = []
    for at in range(0, len(order), size * mixing):
        run = order[at : at + size * mixing]
        parts = np.array_split(run[np.argsort(lengths[run], kind="stable")], -(-len(run) // size))
        found += [parts[index] for index in rng.permutation(len(parts))]
    return found


def adamw(module: nn.Module, rate: float) -> torch.optim.Optimizer:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return torch.optim.AdamW(trained, rate, betas=(0.9, 0.98), weight_decay=0.01, fused=True)


def _attention_kernel(module: nn.Module) -> AbstractContextManager[object]:
    """On a CPU, the fused kernel's backward pass is many times slower on short texts than plain products are."""
    if device_of(module).type == "cuda":
        return nullcontext()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # despite its name, it holds for the CPU too
    return sdpa_kernel(SDPBackend.MATH)


def step(module: nn.Module, optimiser: torch.optim.Optimizer, loss_of: Callable[[], Tensor], rate: float) -> Tensor:
    for group in optimiser.param_groups:
        group["lr"] = rate
    with autocast(module), _attention_kernel(module):
        loss = loss_of()
    loss.backward()
    nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
    optimiser.step()
    optimiser.zero_grad()
    return loss.detach()


def schedule(done: int, total: int) -> float:
    """The share of the peak learning rate: a short warm-up, then a linear decay."""
    return min((done + 1) / (0.06 * total + 1), (total - done) / (0.94 * total), 1.0)


def optimise(module: nn.Module, loss_of: Callable[[Ids], Tensor], plan: list[Ids], rate: float, title: str) -> None:
    optimiser, started, losses = adamw(module, rate), time.monotonic(), []
    module.train()
    for done, rows in enumerate(plan):
        losses.append(step(module, optimiser, lambda: loss_of(rows), rate * schedule(done, len(plan))))  # noqa: B023
        if len(losses) > len(plan) // 10 or done + 1 == len(plan):
            mean, seconds = torch.stack(losses).mean(), time.monotonic() - started
            log.info("%s: step %d of %d, loss %.4f, %.0f s", title, done + 1, len(plan), mean, seconds)
            losses.clear()
    module.eval()


@torch.no_grad()
def predict(
    module: nn.Module, outputs_of: Callable[[Ids], Tensor], rows: Ids, lengths: Ids, owners: Ragged
) -> tuple[Ids, NDArray[np.float32]]:
    """Outputs for `rows`, one for each of their values in `owners`, and the places of those values."""
    ordered = rows[np.argsort(lengths[rows], kind="stable")]
    budget = 65_536 if device_of(module).type == "cuda" else 2_048
    parts = np.split(ordered, np.flatnonzero(np.diff(lengths[ordered].cumsum() // budget)) + 1)
    module.eval()
    with autocast(module):
        outputs = torch.cat([outputs_of(part).float() for part in parts])
    return np.concatenate([owners.places(part) for part in parts]), outputs.cpu().numpy()


def vectors(module: nn.Module, vectors_of: Callable[[Ids], Tensor], tokens: Ragged) -> Tensor:
    """One vector for each text, on the module's device."""
    count = len(tokens.lengths)
    places, found = predict(module, vectors_of, np.arange(count), tokens.lengths, Ragged([[0]] * count))
    return moved(found, module)[moved(np.argsort(places), module)]
