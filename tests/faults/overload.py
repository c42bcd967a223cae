"""Calls keep arriving at one worker until three times what it carries have asked to be served."""

import asyncio
import random
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count

import psutil
import uvloop

from midas import MidasError, OverloadedError
from midas_client import AsyncClient
from midas_client.load import Load, Targets, builtin_conversations, search
from midas_client.load.speech import interims, turn_length
from tests.conftest import Redis, Server
from tests.server.events import metric

#: The server's default --max-delay-ms. It carries the calls whose interims and finals it answers within that.
DELAY_MS = 100
#: Seconds in which as many calls arrive as the server carries.
_RAMP = 10
_HOLD = 20
_MOST_MB = 400


def overload(folder, capacity, seed):
    with ExitStack() as running:
        store = Redis(folder)
        running.callback(store.kill)
        options = ("--redis", store.url, "--no-shared-cache", "--device", "cpu", "--metrics-listen", "127.0.0.1:0")

        def start():
            server = Server(folder, *options, "--threads", 1)
            running.callback(server.kill)
            return server, Load(server.address, calls=100, duration=6, warmup=3, turn_every=3, seed=seed)

        cpus = psutil.Process().cpu_affinity()
        if not capacity:
            server, load = start()
            _pin(server, cpus)
            capacity = search(load, None, Targets(DELAY_MS, DELAY_MS)).most_calls
            server.kill()
        if not capacity:
            return {"failures": ["this machine is too busy to carry one call"]}
        server, load = start()
        _pin(server, cpus)
        return uvloop.run(_flood(server, load, capacity))


def _pin(server, cpus):
    """The server gets one CPU, and the callers the rest."""
    for thread in psutil.Process(server.process.pid).threads():
        psutil.Process(thread.id).cpu_affinity(cpus[:1])
    psutil.Process().cpu_affinity(cpus[1:] or cpus)


async def _flood(server, load, capacity):
    conversations, chance = builtin_conversations(seed=load.seed), random.Random(load.seed)
    started, waits, ended, admitted = time.monotonic(), [], Counter(), set()
    stop = started + 3 * _RAMP + _HOLD

    async def call(session):
        while True:
            conversation = chance.choice(conversations)
            for bot, user in zip(conversation[::2], conversation[1::2], strict=True):
                if (due := time.monotonic() + turn_length(user.text, load, chance)) > stop:
                    return
                session.bot(bot.text)
                for before, heard in interims(user.text, load, chance):
                    await asyncio.sleep(due - before - time.monotonic())
                    session.interim(heard)
                await asyncio.sleep(due - time.monotonic())
                asked = time.monotonic()
                await session.user(user.text)
                waits.append((due - started, time.monotonic() - min(due, asked)))

    async def line(number):
        """A caller who is refused tries again."""
        await asyncio.sleep(number * _RAMP / capacity)
        while time.monotonic() < stop - _RAMP / 2:
            try:
                async with client.session() as session:
                    admitted.add(number)
                    return await call(session)
            except MidasError as error:
                refused = isinstance(error, OverloadedError) and number not in admitted
                ended["refused" if refused else f"{type(error).__name__}: {error}"] += 1
            await asyncio.sleep(chance.uniform(0.5, 1.5) * _RAMP)
        return None

    process, first, timeline = psutil.Process(server.process.pid), {}, []
    async with AsyncClient(server.address) as client, asyncio.TaskGroup() as lines:
        for number in range(3 * capacity):
            lines.create_task(line(number))
        for tick in count(1):
            await asyncio.sleep(started + tick / 2 - time.monotonic())
            for work in {"interim", "call"} - first.keys():
                if await asyncio.to_thread(metric, server, "midas_shed_total", work=work):
                    first[work] = tick / 2
            if not tick % 10:
                late = [wait for due, wait in waits if tick / 2 - 6 <= due < tick / 2 - 1]
                timeline.append(
                    _row(tick / 2, min(3 * capacity, capacity * tick // (2 * _RAMP)), admitted, late, process)
                )
            if time.monotonic() >= stop:
                break
    held = _p99_ms([wait for due, wait in waits if due > 3 * _RAMP])
    refused, most_mb = ended.pop("refused", 0), max(row["server_mb"] for row in timeline)
    checks = {
        "no call was refused: raise --capacity": refused,
        "calls were refused before any interim was shed": first.get("interim", stop) <= first.get("call", stop),
        f"the p99 of admitted calls' finals is over {DELAY_MS} ms": held is not None and held <= DELAY_MS,
        f"the server took over {_MOST_MB} MB": most_mb <= _MOST_MB,
    }
    return {
        "capacity": capacity,
        "admitted": len(admitted),
        "refusals": refused,
        "first_shed_at_seconds": first,
        "finals_p99_ms_at_three_times": held,
        "timeline": timeline,
        "failures": [what for what, holds in checks.items() if not holds] + [f"{n} x {e}" for e, n in ended.items()],
    }


def _row(second, offered, admitted, waits, process):
    return {
        "second": second,
        "offered": offered,
        "admitted": len(admitted),
        "finals_p99_ms": _p99_ms(waits),
        "server_mb": round(process.memory_info().rss / 1e6),
    }


def _p99_ms(waits):
    return round(1000 * statistics.quantiles(waits, n=100, method="inclusive")[-1], 1) if len(waits) > 1 else None
