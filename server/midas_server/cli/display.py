"""A tagged turn, for a person at a terminal."""

import re

from rich.console import Console
from rich.table import Table
from rich.text import Text

from midas import Segment, Signals, Turn

# Control characters and direction overrides, with which a transcript could redraw the terminal.
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def show(turn: Turn) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not turn.segments:
        console.print("Silence: there are no words to tag.", style="dim")
        return
    segments = Table(box=None, pad_edge=False, header_style="dim")
    segments.add_column("segment", overflow="fold")
    segments.add_column("act", no_wrap=True)
    segments.add_column("score", no_wrap=True, justify="right")
    for segment in turn.segments:
        segments.add_row(*_cells(segment))
    console.print(segments)
    console.print()
    console.print(Text.assemble(("acts     ", "dim"), (", ".join(turn.acts), "bold cyan")))
    if turn.signals:
        console.print(Text.assemble(("signals  ", "dim"), _signals(turn.signals)))


def _cells(segment: Segment) -> tuple[Text, Text, Text]:
    """The words, then the acts and their scores: those chosen first, and the rest dimmed."""
    chosen = {scored.act: scored.score for scored in segment.acts}
    rest = sorted((pair for pair in (segment.scores or {}).items() if pair[0] not in chosen), key=lambda pair: -pair[1])
    rows = [(act, score, "cyan" if act in chosen else "dim") for act, score in (*chosen.items(), *rest)]
    return (
        Text(CONTROLS.sub(lambda found: ascii(found[0])[1:-1], " ".join(segment.text.split()))),
        Text("\n").join(Text(str(act), style) for act, _, style in rows),
        Text("\n").join(Text(f"{score:.2f}", style) for _, score, style in rows),
    )


def _signals(signals: Signals) -> Text:
    chances = f", interrupts {signals.interrupts:.2f}, finished {signals.finished:.2f}, ending {signals.ending:.2f}"
    return Text.assemble("answer ", (str(signals.answer), "bold"), chances)
