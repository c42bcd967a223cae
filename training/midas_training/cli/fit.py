"""`midas-train fit`: a model from labelled conversations."""

from pathlib import Path

import click

from midas_server.model.manifest import SHIPPED, STARTING_POINT, Manifest
from midas_training import labelled
from midas_training.cli import tables


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The new model folder.")
@click.option(
    "--from",
    "origin",
    metavar="DIR|midas",
    help="A pretrained starting point or a custom model to start from, or a MIDAS model to adapt (midas is the shipped "
    "one). Default: the shipped starting point.",
)
@click.option("--name", help="What sessions call the model. Default: the name of --out.")
@click.option("--epochs", type=click.IntRange(1, 1000), help="The most passes over the data. Default: by its size.")
@click.option("--no-punctuation", is_flag=True, help="Read the words alone, even if the text is punctuated.")
@tables.as_json
def fit(
    file: Path, out: Path, origin: str | None, name: str | None, epochs: int | None, no_punctuation: bool, as_json: bool
) -> None:
    """Train a tagger for the labels in FILE, or adapt the MIDAS model to them.

    FILE is CSV with the columns conversation, speaker, text and label, or JSON Lines with "label" on a turn.
    After an interrupt, the same command resumes.
    """
    start = STARTING_POINT if origin is None else SHIPPED if origin == "midas" else Path(origin)
    if Manifest.read(start).signals:
        if name or epochs or no_punctuation:
            raise click.UsageError("--name, --epochs and --no-punctuation don't go with adapting a MIDAS model")
        conversations = labelled.read(file, several=True)
        from midas_training.adapt import adapt

        report = adapt(conversations, start, out, file)
    else:
        if (name := name or out.resolve().name) == Manifest.read(SHIPPED).name:
            raise click.UsageError(f"the shipped model is named {name}: give this one another --name")
        conversations = labelled.read(file)
        from midas_training.custom import dialogues, fit

        report = fit.fit(dialogues.flattened(conversations), start, out, name, not no_punctuation, epochs)
    tables.show(report, as_json)
    click.echo(f"Wrote {out}. Serve it with: midas serve --model {out}", err=True)
