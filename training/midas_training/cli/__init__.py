"""The command `midas-train`."""

import logging
from importlib import import_module
from typing import Any

import click

from midas_server.cli import Commands

#: Each is a module here, which holds a click command of its own name and is imported only when needed.
_NAMES = ["evaluate", "fit", "pick", "pretrain", "rebuild", "scorecard"]
_EXTRA = ("matplotlib", "onnx", "onnxscript", "safetensors", "sklearn", "torch", "torchcrf", "transformers")


class _TrainingCommands(Commands):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in _NAMES else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as error:
            if (library := (error.name or "").partition(".")[0]) not in _EXTRA:
                raise
            raise click.ClickException(f"this needs {library}: in a checkout, pip install '.[train]'") from None


@click.group("midas-train", cls=_TrainingCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="midas-dialog")
def main() -> None:
    """Train, adapt and evaluate midas-dialog models."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("midas_training").setLevel(logging.INFO)
