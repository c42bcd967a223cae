"""A long, light load of short calls, to see whether anything in the server or in Redis grows."""

import statistics
import time
from contextlib import ExitStack

import psutil

from midas_client.load import Load, measure
from tests.conftest import Redis, Server

SAMPLES = 60
#: Growth that counts as noise, beside 3% of the earlier figure. Redis's figures move with the churn.
_NOISE = {"server_mb": 2, "open_files": 4, "threads": 4, "redis_mb": 0.5, "redis_keys": 25}


def soak(folder, seconds, calls, seed):
    with ExitStack() as running:
        store = Redis(folder)
        running.callback(store.kill)
        server = Server(folder, "--redis", store.url, "--session-ttl", max(20, seconds / 30), "--max-delay-ms", 0)
        running.callback(server.kill)
        process, samples, started = psutil.Process(server.process.pid), [], time.monotonic()
        cpu_before = sum(process.cpu_times()[:2])

        def sample(*_):
            if len(samples) < SAMPLES and time.monotonic() - started > len(samples) * seconds / SAMPLES:
                samples.append(_sizes(process, store.client))

        load = Load(server.address, calls, seconds, turn_every=4, call_turns=4, timeout=30, seed=seed)
        report = measure(load, on_progress=sample)
        cores = (sum(process.cpu_times()[:2]) - cpu_before) / seconds
    return {
        "turns": report.turns,
        "server_cores": round(cores, 3),
        "by_sixth": {name: _by_sixth(samples, name) for name in _NOISE},
        "failures": report.failures + growth(samples),
    }


def growth(samples):
    """The last sixth of the run against the fourth: in the first half, bounded caches are still filling."""
    found = []
    for name, noise in _NOISE.items():
        *_, earlier, _, last = _by_sixth(samples, name)
        if last > earlier * 1.03 + noise:
            found.append(f"{name} grew from {earlier:g} to {last:g}")
    return found


def _by_sixth(samples, name):
    values, count = [each[name] for each in samples], len(samples)
    return [round(statistics.median(values[at * count // 6 : (at + 1) * count // 6]), 1) for at in range(6)]


def _sizes(process, redis):
    return {
        "server_mb": process.memory_info().rss / 1e6,
        "open_files": process.num_fds(),
        "threads": process.num_threads(),
        "redis_mb": redis.info("memory")["used_memory"] / 1e6,
        "redis_keys": redis.dbsize(),
    }
