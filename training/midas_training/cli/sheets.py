"""CSV files that people open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from midas_training.cli.tables import plain

# What a spreadsheet would turn into a formula, a number, a date or a truth value.
_CONVERTED = re.compile(r"[\W\d]|(true|false)$|[a-z]{3,9}[ ./-]*\d[\d ,./-]*$", re.IGNORECASE)


def sheet(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> bytes:
    """UTF-8 with the mark that Excel needs. Text that it would convert gets an apostrophe, which models ignore."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([header, *(map(_cell, row) for row in rows)])
    return text.getvalue().encode("utf-8-sig")


def _cell(value: str | float) -> str | float:
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if _CONVERTED.match(text) else text
