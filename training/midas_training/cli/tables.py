"""Nested figures, for a person at a terminal."""

import json
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from midas_server.cli.display import CONTROLS

as_json = click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")


def plain(text: object) -> str:
    """On one line, and without escape codes: words and label names come from users' files."""
    return " ".join(CONTROLS.sub(" ", str(text)).split())


def show(figures: Mapping[str, Any], as_json: bool = False) -> None:
    """A table for each key. Its rows are the innermost mappings."""
    if as_json:
        click.echo(json.dumps(figures, indent=2))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    for title, section in figures.items():
        for columns, rows in groupby(_rows(section, ""), lambda row: list(row[1])):
            table = Table(box=None, pad_edge=False, header_style="bold")
            for heading in (title, *columns):
                table.add_column(heading.replace("_", " "), overflow="fold")
            for name, row in rows:
                table.add_row(*map(plain, (name, *row.values())))
            console.print(table, "")


def _rows(section: Mapping[str, Any], name: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if any(isinstance(value, Mapping) for value in section.values()):
        for key, value in section.items():
            yield from _rows(value, f"{name}, {key}" if name else key)
    else:
        yield name, section
