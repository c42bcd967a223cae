"""`midas-train evaluate`: any model on any labelled file."""

import json
from pathlib import Path

import click

from midas import MidasError
from midas_server.cli import options
from midas_training.cli import tables
from midas_training.cli.sheets import sheet

_ERRORS_SHOWN = 10


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.model
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also write report.json, errors.csv, confusion.png and reliability.png here.",
)
@tables.as_json
def evaluate(file: Path, folder: Path | None, out: Path | None, as_json: bool) -> None:
    """Score a model on the labelled segments of FILE.

    FILE is CSV (conversation, speaker, text, label), JSON Lines, or rows in the MIDAS authors' format. The model runs
    as it is served on a CPU. Figures are in percent, but for counts and calibration errors; low and high bound a 95%
    interval.
    """
    from midas_server.model.model import Model
    from midas_training import evaluation, file_rows, measures

    model = Model(folder, "cpu")
    rows = file_rows.read(model, file)
    errors = evaluation.errors(rows)
    figures = {
        "overall": measures.with_interval("f1" if model.manifest.signals else "accuracy", [row.f1 for row in rows]),
        "calibration_error": evaluation.calibration_errors(rows),
        "labels": evaluation.by_label(rows),
    }
    report = {**figures, "worst_errors": errors[:_ERRORS_SHOWN]}
    if out:
        from midas_training import plots

        try:
            out.mkdir(parents=True, exist_ok=True)
            (out / "report.json").write_text(json.dumps(report, indent=2) + "\n")
            (out / "errors.csv").write_bytes(sheet(evaluation.ERROR_COLUMNS, (list(each.values()) for each in errors)))
            plots.confusion(rows, model.labels).savefig(out / "confusion.png")
            plots.reliability(rows).savefig(out / "reliability.png")
        except OSError as error:
            raise MidasError(f"can't write to {out}: {error.strerror}") from None
    tables.show(report if as_json else figures, as_json)
    if errors and not as_json:
        click.secho("worst errors", bold=True)
        for wrong in errors[:_ERRORS_SHOWN]:
            cells = {name: tables.plain(value)[:200] for name, value in wrong.items()}
            click.echo("{before} > {segment}\n    true {true}, predicted {predicted} ({score})".format(**cells))
