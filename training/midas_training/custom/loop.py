"""Training with a progress bar, early stopping, and a checkpoint to resume from."""

import hashlib
import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from midas_server.model.vocabulary import Ids
from midas_training import trainer

_CHECKS, _PATIENCE = 8, 3
_SECONDS_BETWEEN_CHECKPOINTS = 10


@contextmanager
def checkpoints(out: Path, *inputs: object) -> Iterator[Path]:
    """A folder beside `out` that lasts until the block ends well. Only a run with equal `inputs` gets it again."""
    parent = Path(f"{out.resolve()}.checkpoints")
    folder = parent / hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    yield folder
    shutil.rmtree(folder)
    with suppress(OSError):  # another run's are still there
        parent.rmdir()


def save(tensors: object, path: Path) -> None:
    """Whole or not at all."""
    with (partial := path.with_suffix(".new")).open("wb") as file:
        torch.save(tensors, file)
    partial.replace(path)


def train(
    module: nn.Module,
    loss_of: Callable[[Ids], Tensor],
    plan: list[Ids],
    rate: float,
    validate: Callable[[], float] | None = None,
    checkpoint: Path | None = None,
) -> int:
    """Leave the module with the weights of the lowest validation loss, and return how many steps those took.

    A run with a checkpoint also shows its progress, under the checkpoint's name.
    """
    optimiser = trainer.adamw(module, rate)
    checks = {len(plan) * check // _CHECKS for check in range(2, _CHECKS + 1)}
    state: dict[str, Any] = {"done": 0, "best_step": len(plan), "best_loss": math.inf, "best": {}, "misses": 0}
    if checkpoint and checkpoint.exists():
        state, weights, moments = torch.load(checkpoint, "cpu", weights_only=True)
        module.load_state_dict(weights, strict=False)
        optimiser.load_state_dict(moments)
        trainer.log.info("%s: resuming at step %d of %d", checkpoint.name, state["done"], len(plan))
    saved = time.monotonic()
    with _progress(checkpoint.name if checkpoint else None, state["done"], len(plan)) as advance:
        module.train()
        while (done := state["done"]) < len(plan) and state["misses"] < _PATIENCE:
            torch.default_generator.manual_seed(done)  # so that resuming changes nothing
            trainer.step(module, optimiser, lambda: loss_of(plan[done]), rate * trainer.schedule(done, len(plan)))
            state["done"] += 1
            if validate and state["done"] in checks:
                module.eval()
                state["misses"] += 1
                if (loss := validate()) <= state["best_loss"]:
                    state.update(best_step=state["done"], best_loss=loss, best=_trained(module), misses=0)
                module.train()
            ended = state["done"] == len(plan) or state["misses"] == _PATIENCE
            if checkpoint and (ended or time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS):
                save((state, _trained(module), optimiser.state_dict()), checkpoint)
                saved = time.monotonic()
            advance()
    module.eval().load_state_dict(state["best"], strict=False)
    return int(state["best_step"])


def _trained(module: nn.Module) -> dict[str, Tensor]:
    return {name: each.detach().clone() for name, each in module.named_parameters() if each.requires_grad}


@contextmanager
def _progress(title: str | None, done: int, total: int) -> Iterator[Callable[[], None]]:
    if title is None:
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), refresh_per_second=2) as progress:
        task = progress.add_task(title, total=total, completed=done)
        yield lambda: progress.advance(task)
