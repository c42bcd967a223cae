"""The command `midas`."""

from importlib import import_module
from typing import Any

import click

from midas import MidasError

#: Each command's module, which holds a click command of the module's name and is imported only when needed.
_MODULES = {"serve": "serve", "tag": "tag", "try": "try_"}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not (name := _MODULES.get(cmd_name)):
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MidasError as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from None


@click.group("midas", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="midas-dialog")
def main() -> None:
    """Tell a voice bot what its user just did: MIDAS dialog acts and turn signals."""
