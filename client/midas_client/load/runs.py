"""Runs a load across processes, and searches for the largest that meets the targets."""

import multiprocessing
import random
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from typing import Any, cast

from midas import InvalidInputError, MidasError, OverloadedError
from midas.conversation import Utterance
from midas_client.load.builtin import builtin_conversations
from midas_client.load.generator import generate
from midas_client.load.plan import Load, Targets
from midas_client.load.report import Report
from midas_client.load.speech import Exchange, exchanges
from midas_client.load.tally import Tally
from midas_client.sync import Client

Conversations = Sequence[Sequence[Utterance]]
#: Called about twice a second with the run so far.
OnProgress = Callable[[Load, Tally], object]

NO_TARGETS = Targets()
MOST_CALLS = 20_000
_PRECISION = 0.05


def measure(
    load: Load,
    conversations: Conversations | None = None,
    targets: Targets = NO_TARGETS,
    on_progress: OnProgress | None = None,
) -> Report:
    """Run `load` once. With no conversations, it plays the built-in ones."""
    scripts = _scripts(load, builtin_conversations(seed=load.seed) if conversations is None else conversations)
    total = Tally()
    for tally in _tallies(load, scripts):
        total.merge(tally)
        if on_progress:
            on_progress(load, total)
    return Report.of(load, targets, total, len({each.turn.text for script in scripts for each in script}))


@dataclass(frozen=True)
class Search:
    runs: list[Report]

    @property
    def best(self) -> Report | None:
        """The run with the most calls that passed."""
        return max((run for run in self.runs if run.passed), key=lambda run: run.calls, default=None)

    @property
    def most_calls(self) -> int:
        return self.best.calls if self.best else 0

    def to_json(self) -> dict[str, Any]:
        return {"most_calls": self.most_calls, "passed": bool(self.best), "runs": [run.to_json() for run in self.runs]}


def search(
    load: Load,
    conversations: Conversations | None,
    targets: Targets,
    on_progress: OnProgress | None = None,
    most_calls: int = MOST_CALLS,
) -> Search:
    """Double `load.calls` until a run fails, then bisect to within 5%."""
    runs: list[Report] = []
    held, failed, calls = 0, None, min(load.calls, most_calls)
    while held < most_calls and (failed is None or failed - held > max(1, _PRECISION * held)):
        # Another seed each time, or each run would find the last one's words in the server's cache.
        runs.append(
            measure(replace(load, calls=calls, seed=load.seed + len(runs)), conversations, targets, on_progress)
        )
        held, failed = (calls, failed) if runs[-1].passed else (held, calls)
        calls = min(2 * held, most_calls) if failed is None else (held + failed) // 2
    return Search(runs)


def _scripts(load: Load, conversations: Conversations) -> list[list[Exchange]]:
    with Client(
        load.target, api_key=load.api_key, tls=load.tls, timeout=load.timeout, connections=load.connections
    ) as client:
        _wait_for_room(client, load)
        speakers = _tagged_speakers(client, load.model, {turn.speaker for each in conversations for turn in each})
    if not (scripts := [script for each in conversations if (script := exchanges(each, speakers))]):
        raise InvalidInputError("no conversation has a turn with words by a speaker that the model tags")
    random.Random(load.seed).shuffle(scripts)
    return scripts


def _wait_for_room(client: Client, load: Load) -> None:
    """After a run that overloaded it, a server refuses new calls for a while. That must not fail the next run."""
    deadline = time.monotonic() + load.timeout
    while time.monotonic() < deadline:
        with suppress(OverloadedError):
            client.tag([[]])
            return
        time.sleep(0.2)


def _tagged_speakers(client: Client, model_name: str | None, names: set[str]) -> dict[str, str]:
    """The server is asked about each, since it takes other names for the two sides, such as agent and caller."""
    models = client.describe().models
    if not (model := next((each for each in models if model_name in (None, each.name)), None)):
        raise InvalidInputError(f"the server has no such model, only: {', '.join(each.name for each in models)}")
    own = [each.lower() for each in model.speakers]
    tagged = {}
    for name in sorted(names):
        try:
            [[result]] = client.tag([[{"speaker": name, "text": "hello"}]], model=model_name)
        except InvalidInputError:
            raise InvalidInputError(f"the model doesn't know the speaker {name[:40]!r}; it tags {own}") from None
        if result:
            tagged[name] = name if name in own else ""
    return tagged


def _tallies(load: Load, scripts: list[list[Exchange]]) -> Iterable[Tally]:
    context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
    count = min(load.processes, load.calls)
    pipes: list[Connection] = []
    with ExitStack() as cleanup:
        for index in range(count):
            share = replace(load, calls=len(range(index, load.calls, count)), seed=load.seed * count + index)
            ours, theirs = context.Pipe()
            process = context.Process(target=generate, args=(share, theirs))
            process.start()
            theirs.close()
            for step in (ours.close, process.join, process.kill):
                cleanup.callback(step)
            pipes.append(ours)
        try:
            # Not as an argument: `start` would wait for ever on a process that died before it read them all.
            for index, pipe in enumerate(pipes):
                pipe.send(scripts[index::count] or scripts)
            for pipe in pipes:
                pipe.recv()
            for pipe in pipes:
                pipe.send(True)
            while pipes:
                for pipe in cast(list[Connection], wait(pipes)):
                    if (tally := pipe.recv()) is None:
                        pipes.remove(pipe)
                    else:
                        yield tally
        except (EOFError, ConnectionError):
            raise MidasError("a generator process ended before its run did") from None
