"""`midas-train scorecard`: every accuracy figure of a MIDAS model."""

from pathlib import Path

import click

from midas import ModelError
from midas_server.cli import options
from midas_training.cli import tables


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.model
@click.option("--development", is_flag=True, help="Score the rows that are set aside for tuning instead.")
@click.option(
    "--work",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="With --development: a rebuild's work folder, whose gathered rows are used.",
)
@tables.as_json
def scorecard(data: Path, folder: Path | None, development: bool, work: Path | None, as_json: bool) -> None:
    """Measure a MIDAS model's acts, boundaries and signals on held-out data.

    DATA is the data folder. The model runs as it is served on a CPU, in int8. Figures are in percent, but for counts
    and calibration errors; low and high bound a 95% interval. docs/training.md defines each.
    """
    if work and not development:
        raise click.UsageError("--work goes with --development")

    from midas_server.model.model import Model
    from midas_training import scorecard, sources

    model = Model(folder, "cpu")
    if not model.manifest.signals:
        raise ModelError(f"{model.folder} is not a MIDAS model: measure it with `midas-train evaluate`")
    if not development:
        tables.show(scorecard.held_out(model, data), as_json)
        return
    if work:
        from midas_training.rebuild import Rebuild, Recipe

        rows = Rebuild(data, work, Recipe()).sources.development
    else:
        rows = sources.gather(data).development
    tables.show(scorecard.development(model, data, rows), as_json)
