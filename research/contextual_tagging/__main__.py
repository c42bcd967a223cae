"""python -m research.contextual_tagging WORK prepare DATA pretrain run report"""

import logging
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch
from multiprocessing import get_context
from pathlib import Path

import click
import torch

from midas_training.custom import pretrain as pretraining
from research.contextual_tagging import cells, corpora


@click.group(chain=True)
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.pass_context
def main(context: click.Context, work: Path) -> None:
    """Each step keeps its results in WORK, and skips what is already there."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("midas_training").setLevel(logging.INFO)
    context.obj = work


@main.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.pass_obj
def prepare(work: Path, data: Path) -> None:
    """Write WORK/prepared from the data folder."""
    if not (work / "prepared/unlabelled.json.xz").exists():
        corpora.prepare(data, work / "prepared")


@main.command()
@click.option("--epochs", default=8.0, show_default=True)
@click.pass_obj
def pretrain(work: Path, epochs: float) -> None:
    """Write WORK/starting_point, as the shipped one was made."""
    if not (out := work / "starting_point").exists():
        dialogues = corpora.load(work / "prepared", "unlabelled")
        click.echo(pretraining.pretrain(dialogues, None, out, epochs, corpora.UNLABELLED))


@main.command()
@click.option("--processes", default=1, show_default=True)
@click.option("--only", multiple=True, default=["*"], help="Patterns for cells' names, such as 'maptask-10-*'.")
@click.pass_obj
def run(work: Path, processes: int, only: tuple[str, ...]) -> None:
    """Train and score each cell that WORK/cells lacks."""
    (results := work / "cells").mkdir(exist_ok=True)
    wanted = [cell for cell in cells.cells() if any(fnmatch(cell.name, pattern) for pattern in only)]
    arguments = work / "prepared", work / "starting_point", results, max(1, torch.get_num_threads() // processes)
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        missing = [cell for cell in wanted if not (results / f"{cell.name}.json").exists()]
        for finished in as_completed([pool.submit(cells.run, cell, *arguments) for cell in missing]):
            click.echo(finished.result())


@main.command()
@click.option("--plot", default="docs/images/custom-tags.png", show_default=True, type=click.Path(path_type=Path))
@click.pass_obj
def report(work: Path, plot: Path) -> None:
    """Draw the plot, and print the table as Markdown."""
    from research.contextual_tagging import report

    results = report.read(work / "cells")
    report.plot(results, plot)
    click.echo(report.table(results))


if __name__ == "__main__":
    main()
