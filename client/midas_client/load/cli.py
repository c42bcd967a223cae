"""The command `midas-load`."""

import json
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console

from midas import MidasError
from midas.conversation import read_conversations
from midas_client.connections import Tls
from midas_client.load import display
from midas_client.load.plan import Load, Targets
from midas_client.load.report import Report
from midas_client.load.runs import MOST_CALLS, measure, search

Command = TypeVar("Command", bound=Callable[..., Any])

_SEARCH_P99_MS = 25
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class CannotRun(click.ClickException):
    exit_code = 2


def _setting(name: str, kind: type, help: str) -> Callable[[Command], Command]:
    """An option for the field of `Load` with this name."""
    flag = f"--{name.replace('_', '-')}"
    return click.option(flag, type=kind, default=getattr(Load, name), show_default=True, help=help)


def _counts(context: click.Context, option: click.Parameter, value: str) -> list[int]:
    return [click.IntRange(min=1)(each, option, context) for each in value.split(",")]


def _plot_path(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Checked before the run, not after it."""
    if path is None:
        return None
    if not find_spec("matplotlib"):
        raise click.BadParameter("a plot needs matplotlib: pip install matplotlib")
    if path.suffix.lower() not in _PLOT_SUFFIXES or not path.parent.is_dir():
        raise click.BadParameter(f"name a {', '.join(_PLOT_SUFFIXES)} file in a folder that exists")
    return path


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@_setting("target", str, "The server, as HOST:PORT.")
@click.option("--input", "file", metavar="FILE", help="Conversations as JSON Lines.  [default: built-in ones]")
@click.option(
    "--calls",
    default=str(Load.calls),
    show_default=True,
    callback=_counts,
    help="Calls at once: N, or N,N,... for a run of each.",
)
@_setting("duration", float, "Seconds measured in each run.")
@_setting("warmup", float, "Seconds played before that.")
@click.option("--flat-out", is_flag=True, help="No pauses or interims: each call sends its next turn on a result.")
@_setting("turn_every", float, "Mean seconds between a call's turns.")
@_setting("interim_rate", float, "Interims a second while the user speaks; 0 for none.")
@_setting("right_last", float, "The share of turns whose last interim is right.")
@_setting("speed", float, "Play speech this many times faster.")
@_setting("call_turns", int, "Turns before a call ends and a new session takes its place.")
@_setting("processes", int, "Generator processes.")
@_setting("connections", int, "The most connections for each process.")
@_setting("timeout", float, "Seconds before a turn counts as missing.")
@_setting("model", str, "The server's model to use.")
@_setting("seed", int, "Fixes the order and timing of what is said.")
@click.option("--p99-ms", type=float, help=f"Target for finals.  [default with --search: {_SEARCH_P99_MS}]")
@click.option("--interim-p95-ms", type=float, help="Target for interims.")
@click.option("--min-turns-per-second", type=float, help="Target for throughput.")
@click.option("--search", "searching", is_flag=True, help="Find the most calls that meet the latency targets.")
@click.option(
    "--max-calls", type=click.IntRange(min=1), default=MOST_CALLS, show_default=True, help="Where a search stops."
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), callback=_plot_path, help="Draw latency against load."
)
@click.option("--api-key", envvar="MIDAS_API_KEY", show_envvar=True, help="The key, if the server wants one.")
@click.option("--tls/--no-tls", default=None, help="[default: on with certificates, or with a key beyond loopback]")
@click.option("--tls-ca", metavar="FILE", help="The authority that signed the server's certificate.")
@click.option("--tls-cert", metavar="FILE", help="A client certificate.")
@click.option("--tls-key", metavar="FILE", help="Its private key.")
def main(
    file: str | None,
    calls: list[int],
    p99_ms: float | None,
    interim_p95_ms: float | None,
    min_turns_per_second: float | None,
    searching: bool,
    max_calls: int,
    as_json: bool,
    plot: Path | None,
    tls: bool | None,
    tls_ca: str | None,
    tls_cert: str | None,
    tls_key: str | None,
    **settings: Any,
) -> None:
    """Replay conversations against a server as live calls, and measure it.

    Exits with 1 if a target is missed or a turn doesn't get exactly one final result, and with 2 if it can't run.
    """
    certificates = Tls(tls_ca, tls_cert, tls_key) if tls_ca or tls_cert or tls_key else None
    if certificates and tls is False:
        raise click.UsageError("--no-tls can't go with certificates")
    if searching and (len(calls) > 1 or min_turns_per_second is not None):
        raise click.UsageError("--search takes one number of --calls to start from, and only latency targets")
    try:
        load = Load(calls=calls[0], tls=certificates or tls, **settings)
        targets = Targets(
            _SEARCH_P99_MS if searching and p99_ms is None else p99_ms, interim_p95_ms, min_turns_per_second
        )
        conversations = None if file is None else [line.turns for line in read_conversations(file)]
        with display.progress() as show:
            if found := search(load, conversations, targets, show, max_calls) if searching else None:
                runs, summary = found.runs, found.to_json()
            else:
                loads = [replace(load, calls=each, seed=load.seed + index) for index, each in enumerate(calls)]
                runs = [measure(each, conversations, targets, show) for each in loads]
                summary = _summary(runs)
    except MidasError as error:
        raise CannotRun(display.printable(str(error))) from None
    if as_json:
        click.echo(json.dumps(summary))
    else:
        console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        display.show_runs(runs, console)
        if found:
            capped = " (--max-calls: it may hold more)" if found.most_calls == max_calls else ""
            console.print(f"The most calls that met the targets: {found.most_calls}{capped}")
    if plot:
        try:
            display.plot(runs, plot)
        except OSError as error:
            raise CannotRun(f"can't write {plot}: {error.strerror}") from None
    raise SystemExit(0 if summary["passed"] else 1)


def _summary(runs: list[Report]) -> dict[str, Any]:
    if len(runs) == 1:
        return runs[0].to_json()
    return {"passed": all(run.passed for run in runs), "runs": [run.to_json() for run in runs]}
