"""`midas tag --input`: JSON Lines in and out, a batch at a time."""

import json
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from typing import Any

import click

from midas import InvalidInputError, MidasError
from midas.conversation import Line, batches, located, opened
from midas_server import conversations
from midas_server.model.model import Model

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)


def json_line(value: dict[str, Any]) -> bytes:
    # Half of a surrogate pair, in a key that passes through, becomes the JSON escape that it came as.
    return _ENCODER.encode(value).encode(errors="backslashreplace") + b"\n"


def tag_file(model: Model, source: str, target: str, all_scores: bool) -> None:
    """`-` is standard input or output. Whatever stops it, the lines before have been written."""
    try:
        with opened(source) as stream:
            _refuse_own_input(stream, target)
            with click.open_file(target, "wb") as output, _progress(stream, output.isatty()) as advance:
                for lines in batches(stream, source):
                    checked: list[conversations.Conversation] = []
                    try:
                        for line in lines:
                            checked.append(conversations.Conversation(model, line.turns, all_scores))
                    except InvalidInputError as error:
                        raise located(error, source, line.number) from None
                    finally:
                        output.writelines(map(_tagged_line, lines, conversations.tag(model, checked)))
                        output.flush()
                    advance(len(lines))
    except BrokenPipeError:
        raise  # click ends quietly
    except OSError as error:
        raise MidasError(f"can't write {'standard output' if target == '-' else target}: {error.strerror}") from None


def _tagged_line(line: Line, tagged: conversations.Tagged) -> bytes:
    for original, turn in zip(line.original["turns"], tagged, strict=True):
        if turn is not None:
            original.pop("signals", None)  # an earlier run's, which silence would not replace
            original.update(text=turn.text, **turn.to_json())
    return json_line(line.original)


def _file_status(stream: Any) -> os.stat_result | None:
    """None for a pipe, a terminal or a stream in memory."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            return status
    return None


def _refuse_own_input(stream: BufferedIOBase, target: str) -> None:
    read = _file_status(stream)
    written = _file_status(sys.stdout) if target == "-" else os.stat(target) if os.path.exists(target) else None
    if read and written and os.path.samestat(read, written):
        raise InvalidInputError("the output is the input file: write to another file")


@contextmanager
def _progress(stream: BufferedIOBase, output_on_terminal: bool) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal's standard error, unless the tagged lines are scrolling past there."""
    if output_on_terminal or not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    status, done = _file_status(stream), 0
    columns = BarColumn(), TaskProgressColumn(), "{task.description}", TimeRemainingColumn(elapsed_when_finished=True)
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as progress:
        task = progress.add_task("", total=status.st_size if status else None)

        def advance(count: int) -> None:
            nonlocal done
            done += count
            progress.update(task, completed=stream.tell() if status else None, description=f"{done:,} conversations")

        yield advance
