"""`midas-train pretrain`: a starting point from unlabelled conversations."""

from pathlib import Path

import click

from midas_server.model.manifest import STARTING_POINT
from midas_training import labelled
from midas_training.cli import tables


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The new starting point.")
@click.option(
    "--from",
    "origin",
    metavar="DIR|random",
    help="The starting point to go on from, or random weights. Default: the shipped one.",
)
@click.option("--epochs", default=4, show_default=True, type=click.IntRange(1, 1000), help="The most passes.")
@tables.as_json
def pretrain(files: tuple[Path, ...], out: Path, origin: str | None, epochs: int, as_json: bool) -> None:
    """Pretrain the context layers on the conversations in FILES, for `fit --from`.

    FILES are as for `fit`, and need no labels. After an interrupt, the same command resumes.
    """
    start = STARTING_POINT if origin is None else None if origin == "random" else Path(origin)
    conversations = [each for file in files for each in labelled.read(file, several=True, label_column=False)]
    from midas_training.custom import dialogues, pretrain

    tables.show(pretrain.pretrain(dialogues.flattened(conversations), start, out, epochs), as_json)
    click.echo(f"Wrote {out}. Use it with: midas-train fit FILE --from {out} --out DIR", err=True)
