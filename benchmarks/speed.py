"""Our server on one core, beside BERT-base on the same core: `python benchmarks/speed.py DATA`. It needs two cores."""

import asyncio
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, cycle, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import orjson
import uvloop
from baselines import Baselines, Speed, sample

from midas.conversation import Utterance
from midas_client import AsyncClient, Client
from midas_client.load import Load, Targets, measure, search
from midas_server import Tagger
from midas_server.model.model import Model
from midas_training import corpora, evaluation
from midas_training.examples import bare, human_rows

sys.path.append(str(Path(__file__).parent.parent))
from tests.conftest import Redis, Server

SERVER_CORE, OTHER_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
PARTS = ("throughput", "latency", "calls", "file", "memory")
#: Between a call's events in the latency runs: long enough for the server to fall idle, as it does in a real call.
PAUSE = 0.003


def people_and_bots(data: Path) -> list[list[Utterance]]:
    """Real conversations that the model never trained on, with the users' words bare, as a recogniser gives them."""
    found = [
        [Utterance(speaker, spoken) for speaker, text in each if (spoken := text if speaker == "bot" else bare(text))]
        for each in corpora.read("convai2_wild", data) + corpora.read("fed", data)
    ]
    found = [each for each in found if {turn.speaker for turn in each} == {"bot", "user"}]
    random.Random(0).shuffle(found)
    return found


def many_conversations(data: Path, count: int) -> list[list[Utterance]]:
    """Distinct four-turn stretches of chat, so that a file gains from the cache only what real logs would."""
    lines = chain.from_iterable(corpora.read("self_dialogue", data) + corpora.read("topical_chat", data))
    texts = (line.text for line in lines)
    turns = chain.from_iterable(
        (Utterance("bot", a), Utterance("user", bare(b))) for a, b in zip(texts, texts, strict=False)
    )
    found = [list(islice(turns, 4)) for _ in range(count)]
    random.Random(0).shuffle(found)
    return found


@contextmanager
def on_server_core() -> Iterator[None]:
    """Processes and threads that start here stay on that core."""
    os.sched_setaffinity(0, {SERVER_CORE})
    try:
        yield
    finally:
        os.sched_setaffinity(0, {OTHER_CORE})


def megabytes(pid: int, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2]
    return int(status.split()[0]) * 1024 / 1e6 if status else 0


def show(name: str, figure: str) -> None:
    print(f"| {name} | {figure} |", flush=True)


class Bench:
    def __init__(self, data: Path, folder: Path | None, scratch: Path, redis: Redis) -> None:
        self.data, self.scratch, self.redis, self.folder = data, scratch, redis, folder
        self.options = ["--device", "cpu", *(["--model", str(folder)] if folder else [])]
        self.talk = people_and_bots(data)
        pairs = (pair for each in self.talk for pair in pairwise(each))
        self.exchanges = [(a.text, b.text) for a, b in pairs if (a.speaker, b.speaker) == ("bot", "user")]
        self.model = Model(folder, "cpu")
        with on_server_core():
            self.baselines = Baselines(self.model.manifest, scratch / "bert")
            turns = sample(self.model, self.talk[:120])
            speeds = {"the paper's way": self.baselines.paper(turns), **self.baselines.int8(turns)}
        for name, speed in speeds.items():
            show(f"BERT-base, {name}", f"{speed.segment_ms:.2f} ms a segment, {speed.turns_per_second:.0f} turns/s")
        self.best = Speed(min(each[0] for each in speeds.values()), max(each[1] for each in speeds.values()))

    @contextmanager
    def server(self, *options: str) -> Iterator[Server]:
        with on_server_core():
            server = Server(self.scratch, "--redis", self.redis.url, *self.options, *options)
        try:
            yield server
        finally:
            server.stop()

    def rate(self, turns_per_second: float, baseline: float | None = None) -> str:
        return f"{turns_per_second:,.0f} turns/s, {turns_per_second / (baseline or self.best.turns_per_second):.1f}x"

    def delay(self, seconds: list[float]) -> str:
        median = statistics.median(seconds) * 1e3
        return f"{median:.2f} ms, 1/{self.best.segment_ms / median:.1f}"

    def throughput(self) -> None:
        prompts = cycle(bot for bot, _ in self.exchanges[:200])
        scripted = [
            [turn._replace(text=next(prompts)) if turn.speaker == "bot" else turn for turn in each]
            for each in self.talk
        ]
        for name, talk, option in [
            ("Flat out, nothing cached across turns", self.talk, "--no-shared-cache"),
            ("Flat out, a bot with 200 prompts, cache on", scripted, "--shared-cache"),
        ]:
            with self.server(option) as server:
                # Too few turns for a user's words to come round again.
                seconds = 12 if talk is self.talk else 1.5
                report = measure(Load(server.address, 128, seconds, 0.5, flat_out=True, interim_rate=0), talk)
                assert report.passed, report.failures
                show(name, f"{self.rate(report.turns_per_second)}; {megabytes(server.process.pid):.0f} MB")

    def latency(self) -> None:
        async def call(address: str, interim: bool) -> list[float]:
            times = []
            async with AsyncClient(address) as client, client.session() as session:
                for bot, user in self.exchanges[:1200]:
                    session.bot(bot)
                    if interim:
                        session.interim(user)
                    await asyncio.sleep(PAUSE)
                    start = time.perf_counter()
                    await session.user(user)
                    times.append(time.perf_counter() - start)
            return times

        def blocking(client: Client | Tagger) -> list[float]:
            times = []
            with client, client.session() as session:
                for bot, user in self.exchanges[1200:2000]:
                    session.bot(bot)
                    time.sleep(PAUSE)
                    start = time.perf_counter()
                    session.user(user)
                    times.append(time.perf_counter() - start)
            return times

        with self.server("--no-shared-cache") as server:
            show("End of turn to result, no interims", self.delay(uvloop.run(call(server.address, False))))
            show("The same, last interim right", self.delay(uvloop.run(call(server.address, True))))
            show("No interims, blocking `Client`", self.delay(blocking(Client(server.address))))
            show("No interims, `Tagger` in process, cache on", self.delay(blocking(Tagger(self.folder, device="cpu"))))
            with Client(server.address) as client, client.session() as session:
                times = []
                for bot, user in islice(cycle(self.exchanges[:100]), 1100):
                    start = time.perf_counter()
                    session.bot(bot)
                    session.user(user)
                    times.append(time.perf_counter() - start)
            show(
                "Turns 1,000-1,100 against 100-200, same words",
                f"{statistics.median(times[1000:]) / statistics.median(times[100:200]):.2f}",
            )

    def calls(self) -> None:
        with self.server("--no-shared-cache") as server:
            load = replace(Load(server.address), calls=800, duration=12, warmup=4)
            best = search(load, self.talk, Targets(p99_ms=25, interim_p95_ms=100)).best
        show(
            "Live calls",
            f"{best.calls} (p99 {best.finals_ms.p99} ms, interims' p95 {best.interims_ms.p95} ms)" if best else "0",
        )

    def file(self) -> None:
        talk, path = many_conversations(self.data, 100_000), self.scratch / "input.jsonl"
        with on_server_core():
            baseline = max(
                each.turns_per_second for each in self.baselines.int8(sample(self.model, talk[:300])).values()
            )
            for count in (10_000, len(talk)):
                lines = (
                    {"turns": [{"speaker": turn.speaker, "text": turn.text} for turn in each]} for each in talk[:count]
                )
                path.write_bytes(b"\n".join(map(orjson.dumps, lines)))
                start, peak = time.perf_counter(), 0.0
                command = [Path(sys.executable).with_name("midas"), "tag", "--input", path, *self.options]
                with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                    while process.poll() is None:
                        peak = max(peak, megabytes(process.pid, "VmHWM"))
                        time.sleep(0.05)
                assert not process.returncode
                rate = self.rate(2 * count / (time.perf_counter() - start), baseline)
                show(f"`midas tag --input`, {count:,} conversations", f"{rate} of {baseline:.0f}; {peak:.0f} MB")

    def memory(self) -> None:
        async def idle(server: Server, count: int) -> float:
            async with AsyncClient(server.address) as client:
                sessions, exchanges = [], cycle(self.exchanges)
                for number in range(count + 100):
                    if number == 100:
                        before = megabytes(server.process.pid)
                    sessions.append(session := await client.session())
                    for bot, user in islice(exchanges, 3):
                        session.bot(bot)
                        await session.user(user)
                return (megabytes(server.process.pid) - before) * 1e3 / count

        start = time.perf_counter()
        with self.server() as server:
            show("Start to ready", f"{time.perf_counter() - start:.2f} s; {megabytes(server.process.pid):.0f} MB")
            measure(Load(server.address, 64, 5, flat_out=True, interim_rate=0), self.talk)  # fills the cache
            show("Memory with a full cache", f"{megabytes(server.process.pid):.0f} MB")
            show("Each of 5,000 idle streams, after three turns", f"{uvloop.run(idle(server, 5000)):.0f} KB")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--model", "folder", type=Path, help="A model folder, in place of the shipped one.")
@click.option("--only", type=click.Choice(PARTS), multiple=True)
def main(data: Path, folder: Path | None, only: tuple[str, ...]) -> None:
    os.sched_setaffinity(0, {OTHER_CORE})
    with TemporaryDirectory() as scratch:
        redis = Redis(scratch)
        try:
            bench = Bench(data, folder, Path(scratch), redis)
            rows = evaluation.example_rows(bench.model, human_rows(data, held_out=True))
            show(
                "Our F1 on held-out human-labelled rows",
                "{f1:.1f} ({low:.1f} to {high:.1f})".format(**evaluation.f1(rows)),
            )
            for part in only or PARTS:
                getattr(bench, part)()
        finally:
            redis.kill()


if __name__ == "__main__":
    main()
