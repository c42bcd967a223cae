"""The plot and the table, from whichever cells are finished."""

import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from research.contextual_tagging.cells import SETTINGS
from research.contextual_tagging.corpora import TAGGED

Results = dict[tuple[str, int], dict[str, Any]]


def read(folder: Path) -> Results:
    """Each setting's cell, by corpus and number of dialogues."""
    results: Results = {}
    for path in folder.glob("*.json"):
        cell = json.loads(path.read_text())
        results.setdefault((cell["corpus"], cell["dialogues"]), {})[cell["setting"]] = cell
    return dict(sorted(results.items()))


def _accuracy(cell: dict[str, Any], way: str = "whole conversations") -> float:
    return float(cell["test"][way]["accuracy"])


def plot(results: Results, path: Path) -> None:
    figure = Figure((9, 6.5), layout="constrained")
    for axes, (corpus, title) in zip(figure.subplots(2, 2).flat, TAGGED.items(), strict=True):
        rows = {size: cells for (name, size), cells in results.items() if name == corpus}
        for setting, marker in zip(SETTINGS, "osD^", strict=True):
            sizes = [size for size, cells in rows.items() if setting in cells]
            axes.plot(sizes, [_accuracy(rows[size][setting]) for size in sizes], marker=marker, label=setting)
        axes.set(title=title, xscale="log", xlabel="training dialogues", ylabel="test accuracy, %")
        axes.set_xticks(list(rows), list(map(str, rows)))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(SETTINGS))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def table(results: Results) -> str:
    settings = (*reversed(SETTINGS), "frozen encoder")
    headings = ["Corpus", "Dialogues", "Punctuation", *map(str.capitalize, settings), "Pretrained, live"]
    rows = [headings, ["---"] * len(headings)]
    for (corpus, size), cells in results.items():
        figures = [f"{_accuracy(cells[each]):.1f}" if each in cells else "" for each in settings]
        live = f"{_accuracy(cells['pretrained'], 'live'):.1f}" if "pretrained" in cells else ""
        marks = "kept" if next(iter(cells.values()))["punctuation"] else "none"
        rows.append([TAGGED[corpus], str(size), marks, *figures, live])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
