"""Progress, tables and the plot."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column, Table

from midas_client.load.plan import Load
from midas_client.load.report import Latency, Report
from midas_client.load.runs import OnProgress
from midas_client.load.tally import Tally

_LOG_SECONDS = 5


@contextmanager
def progress() -> Iterator[OnProgress]:
    """On standard error: a bar in a terminal, and elsewhere a line now and then."""
    console = Console(stderr=True, markup=False, highlight=False)
    current: Load | None = None
    began = logged = 0.0
    columns = BarColumn(20), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("opening calls", total=None)

        def show(load: Load, tally: Tally) -> None:
            nonlocal current, began, logged
            if load is not current:
                current, began, logged = load, monotonic(), monotonic()
            finals = Latency.of(tally.finals)
            line = (
                f"{load.calls} calls: {tally.counts['turns']} turns, p50 {_ms(finals.p50)} ms, "
                f"p99 {_ms(finals.p99)} ms, {tally.counts['missing']} missing"
            )
            bar.update(task, description=line, completed=monotonic() - began, total=load.warmup + load.duration)
            if not console.is_terminal and monotonic() - logged >= _LOG_SECONDS:
                logged = monotonic()
                console.print(line)

        yield show


def show_runs(runs: Sequence[Report], console: Console) -> None:
    numbers = [Column(name, justify="right") for name in ("count", "p50 ms", "p95 ms", "p99 ms", "worst ms")]
    table = Table(Column("calls", justify="right"), Column("turns/s", justify="right"), "", *numbers, box=None)
    for run in runs:
        table.add_row(str(run.calls), f"{run.turns_per_second:.1f}", "finals", *_cells(run.finals_ms))
        if run.interims_ms.count:
            table.add_row("", "", "interims", *_cells(run.interims_ms))
    console.print(table)
    for run in runs:
        verdict = "; ".join(run.failures) or "every turn got exactly one final result"
        console.print(f"{run.calls} calls {'passed' if run.passed else 'FAILED'}: {verdict}")
        for message, count in list(run.errors.items())[:3]:
            console.print(f"  {count} x {printable(message)}")
        for warning in run.warnings:
            console.print(f"  {warning}")


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _cells(latency: Latency) -> list[str]:
    return [str(latency.count), *map(_ms, (latency.p50, latency.p95, latency.p99, latency.worst))]


def _ms(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def plot(runs: Sequence[Report], path: Path) -> None:
    """Latency against load, in the format that the file's suffix names."""
    from matplotlib.figure import Figure

    runs = sorted(runs, key=lambda run: run.calls)
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for kind, line in (("finals", "o-"), ("interims", "x--")):
        measured = [(run.calls, latency) for run in runs if (latency := getattr(run, f"{kind}_ms")).count]
        for colour, name in enumerate(("p50", "p95", "p99") if measured else ()):
            times = [getattr(latency, name) for _, latency in measured]
            axes.plot([calls for calls, _ in measured], times, line, color=f"C{colour}", label=f"{kind} {name}")
    if target := runs[0].targets.p99_ms:
        axes.axhline(target, color="grey", linestyle=":", label="target for finals p99")
    axes.set(xlabel="concurrent calls", ylabel="latency (ms)", yscale="log")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)
