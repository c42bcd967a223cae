"""The MIDAS paper's table 3 on this project's data. Not part of the package: see docs/training.md.

python -m research.ablation prepare DATA rows.json.xz
python -m research.ablation run rows.json.xz --out results
"""

import json
import logging
import lzma
import multiprocessing
import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import click

from midas.mappings import FROM_SWBD_DAMSL
from midas_training import boundaries, corpora, sources
from midas_training.examples import DATA, Example, bare, human_rows, prompt_of, read_packed
from research.cells import CELLS, TAGGER, TESTS, TRANSFERS

#: The bot's sentence, the previous segment, the segment and its acts.
Row = tuple[str, str, str, tuple[str, ...]]

_CHATS = ("dbdc3", "ccpe", "topical_chat", "chitchat", "self_dialogue")
_TRANSFER_ROWS = 80_000


@click.group()
def main() -> None:
    """The MIDAS paper's ablation: kinds of context, transfer steps, and its BiLSTM and BERT baselines."""


@main.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("rows", type=click.Path(dir_okay=False, path_type=Path))
def prepare(data: Path, rows: Path) -> None:
    """Write all that `run` needs of the data folder to ROWS. It holds corpus text: don't publish it."""
    rng = random.Random(0)
    sets = {
        "human": _rows(human_rows(data, held_out=True)),
        "other_bots": _rows(read_packed(DATA / "held_out" / "other_bots.jsonl.xz", data)),
    }
    train = _rows(human_rows(data, held_out=False)) * 3 + _rows(sources.model_made(data))
    tested = {row[:3] for each in sets.values() for row in each}
    sets["train"] = [row for row in train if row[:3] not in tested]
    for name, found in (("lm", list(_chat(data, rng))), ("swda", list(_switchboard(data)))):
        # In their own order, neighbours repeat each other's text, which compresses.
        sets[name] = [found[at] for at in sorted(rng.sample(range(len(found)), min(len(found), _TRANSFER_ROWS)))]
    rows.write_bytes(lzma.compress(json.dumps(sets).encode()))
    click.echo(", ".join(f"{name}: {len(each):,} rows" for name, each in sets.items()))


def _rows(examples: Iterable[Example]) -> list[Row]:
    return [
        (row.prompt, previous, segment, acts)
        for row in examples
        for previous, segment, acts in zip(("", *row.segments), row.segments, row.labels, strict=False)
        if acts
    ]


def _chat(data: Path, rng: random.Random) -> Iterator[Row]:
    for name in _CHATS:
        conversations = corpora.read(name, data)
        for conversation in rng.sample(conversations, min(len(conversations), 1200)):
            for before, line in zip(["", *(line.text for line in conversation)], conversation, strict=False):
                segments, asked = [*map(bare, boundaries.split(line.text))], prompt_of(before)
                yield from ((asked, *pair, ()) for pair in zip(["", *segments], segments, strict=False))


def _switchboard(data: Path) -> Iterator[Row]:
    for content in corpora.files("swda", data)("*swda_data/train/*.txt"):
        talking = other = previous = ""
        for speaker, text, tag in (line.split("|") for line in content.decode().splitlines()):
            if speaker != talking:
                talking, other, previous = speaker, previous, ""
            if act := FROM_SWBD_DAMSL.get(tag):
                yield other, previous, bare(text), (act,)
            previous = bare(text)


@main.command()
@click.argument("rows", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="Keeps each finished cell, as JSON.")
@click.option("--work", type=click.Path(path_type=Path), help="Keeps the three transferred models. Default: --out.")
@click.option("--base", default="google-bert/bert-base-uncased", show_default=True, help="A BERT's name or folder.")
@click.option("--processes", type=click.IntRange(1), default=1, show_default=True)
@click.option("--epochs", type=click.FloatRange(0, min_open=True), default=2, show_default=True)
def run(rows: Path, out: Path, work: Path | None, base: str, processes: int, epochs: float) -> None:
    """Train the cells that --out lacks, and print the table."""
    from research.baselines import Experiment

    experiment = Experiment(rows, out, work or out, base, epochs)
    for folder in (out, experiment.work):
        folder.mkdir(parents=True, exist_ok=True)
    missing = [cell for cell in CELLS if not (out / f"{cell.name}.json").exists()]
    spawn = multiprocessing.get_context("spawn")
    workers = ProcessPoolExecutor(processes, spawn) if processes > 1 else ThreadPoolExecutor(1)
    started: dict[object, Future[None]] = {}

    def start(key: object, task: Callable[[], None], *needs: object) -> None:
        """A thread waits for the task's needs, so that no worker does."""
        waits = [started[need] for need in needs if need in started]

        def when_ready() -> None:
            for each in waits:
                each.result()
            workers.submit(_logged, task).result()

        started[key] = waiting.submit(when_ready)

    with workers, ThreadPoolExecutor(len(CELLS) + len(TRANSFERS)) as waiting:
        for transfer in filter(None, TRANSFERS):
            if any(cell.transfer.startswith(transfer) for cell in missing):
                start(transfer, partial(experiment.transfer, transfer), transfer.rpartition("+")[0])
        for cell in sorted(missing, key=lambda cell: cell != TAGGER):
            task = partial(experiment.cell, cell)
            start(cell, task, cell.transfer, TAGGER if cell.context in ("acts", "both") else None)
        for each in started.values():
            each.result()
    click.echo(_table(out))


def _logged(task: Callable[[], None]) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("midas_training").setLevel(logging.INFO)
    task()


@main.command()
@click.argument("out", type=click.Path(exists=True, file_okay=False, path_type=Path))
def table(out: Path) -> None:
    """Print the table of the cells finished so far."""
    click.echo(_table(out))


def _table(out: Path) -> str:
    lines = ["| Network | Context | Transfer | Human rows, F1 (95% interval) | Other bots |", "|---" * 5 + "|"]
    for cell in CELLS:
        figures = ["not run"] * len(TESTS)
        if (path := out / f"{cell.name}.json").exists():
            result: dict[str, Any] = json.loads(path.read_text())
            figures = ["{f1:.1f} ({low:.1f} to {high:.1f})".format(**result[name]) for name in TESTS]
        network = {"bert": "BERT", "bilstm": "BiLSTM"}[cell.network]
        lines.append(f"| {' | '.join([network, cell.context, TRANSFERS[cell.transfer], *figures])} |")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
