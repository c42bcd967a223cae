"""`python -m tests.faults run|overload|soak`. Each prints its counts as JSON, and exits with 1 if a check failed."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tests.faults.fleet import HAPROXY
from tests.faults.overload import overload
from tests.faults.run import FAULTS, Run
from tests.faults.soak import soak
from tests.faults.stores import LAYOUTS

_seed = click.option("--seed", default=0, help="Fixes the conversations and the order of faults.")


@click.group(context_settings={"show_default": True})
def main():
    """Put real servers, on loopback, through faults, overload or a long run."""


@main.command("run")
@click.option("--turns", default=100_000, type=click.IntRange(0), help="At least this many, over all the layouts.")
@click.option("--calls", default=200, type=click.IntRange(1), help="Calls at once.")
@click.option("--redis", "layouts", multiple=True, default=list(LAYOUTS), type=click.Choice(list(LAYOUTS)))
@click.option("--fault", "faults", multiple=True, type=click.Choice(FAULTS), help="Only this one. May be repeated.")
@_seed
def run_command(turns, calls, layouts, faults, seed):
    """Check that no turn is lost, doubled or changed while servers, Redis and callers fail."""
    if not HAPROXY:
        raise click.ClickException("this needs haproxy: install it")

    def through_each(folder):
        run = Run(folder, seed, calls)
        for layout in layouts:
            run.through(layout, turns / len(layouts), faults or FAULTS)
        return run.ledger.report()

    _report(through_each)


@main.command("overload")
@click.option("--capacity", type=click.IntRange(1), help="Calls that one worker carries. Default: search for it.")
@_seed
def overload_command(capacity, seed):
    """Check that three times the load is shed in order. It needs Linux, and two cores to itself."""
    _report(overload, capacity, seed)


@main.command("soak")
@click.option("--minutes", default=30.0, type=click.FloatRange(0.5))
@click.option("--calls", default=40, type=click.IntRange(1), help="Calls at once, each of four turns.")
@_seed
def soak_command(minutes, calls, seed):
    """Check that nothing grows under a steady load."""
    _report(soak, minutes * 60, calls, seed)


def _report(run, *arguments):
    with TemporaryDirectory(prefix="midas-faults-") as folder:
        report = run(Path(folder), *arguments)
    click.echo(json.dumps(report, indent=2))
    sys.exit(bool(report["failures"]))


if __name__ == "__main__":
    main()
