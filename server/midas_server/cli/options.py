"""Options that `midas tag` and `midas try` share."""

from pathlib import Path

import click

model = click.option(
    "--model",
    "folder",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A model folder. Default: the shipped MIDAS model.",
)
device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="Where the classifier runs.",
)
all_scores = click.option("--all-scores", is_flag=True, help="Give every act's score for each segment.")
