"""`midas-train pick`: which turns to label next."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from midas import InvalidInputError, MidasError
from midas_server.cli import options
from midas_training.cli.sheets import sheet

if TYPE_CHECKING:
    from midas_training.picking import Pick


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-n", "count", type=click.IntRange(1), default=100, show_default=True, help="How many turns.")
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="A new file. Default: standard output.")
@options.model
def pick(file: Path, count: int, out: Path | None, folder: Path | None) -> None:
    """Pick the unlabelled user turns of FILE that are most worth labelling: uncertain, and unlike each other.

    FILE is CSV (conversation, speaker, text) or JSON Lines. The result is CSV, best first, a row for each segment. Fill
    in its label column, with `a;b` for two acts, and give it to `midas-train fit --from`.
    """
    from midas_training import labelled, logs, picking

    model = logs.midas_model(folder)
    conversations = labelled.read(file, several=True, label_column=False)
    picks = picking.pick(model, (reply for each in conversations for reply in logs.replies(model, each, file)), count)
    if not picks:
        raise InvalidInputError(f"{file} holds no unlabelled user turns")
    content = sheet((*labelled.COLUMNS, "suggestion", "line"), _rows(picks))
    if out is None:
        click.echo(content, nl=False)
        return
    try:
        with out.open("xb") as stream:  # an older one may hold hours of labelling
            stream.write(content)
    except OSError as error:
        raise MidasError(f"can't write {out}: {error.strerror}") from None
    click.echo(f"Wrote {len(picks)} turns to {out}.")


def _rows(picks: Sequence["Pick"]) -> Iterator[tuple[str | int, ...]]:
    for number, (reply, turn, _) in enumerate(picks, 1):
        if reply.example.prompt:
            yield number, "bot", reply.example.prompt, "", "", ""
        for segment in turn.segments:
            yield number, "user", segment.text, "", ";".join(each.act for each in segment.acts), reply.line
