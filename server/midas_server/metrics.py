"""Prometheus metrics. No label holds a word, a session id or a tenant."""

from collections.abc import Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from midas import Turn
from midas_server.model.model import Job, Model

REGISTRY = CollectorRegistry()

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_STAGES = Histogram("midas_latency_seconds", "Time taken, by stage.", ["stage"], buckets=_SECONDS, registry=REGISTRY)
FINAL_SECONDS, INTERIM_SECONDS, INFERENCE_SECONDS, STORE_SECONDS, LOOP_SECONDS = map(
    _STAGES.labels, ("final", "interim", "inference", "store", "event_loop")
)
BATCH_SIZE = Histogram(
    "midas_batch_size", "Turns in a batch.", buckets=[2**power for power in range(10)], registry=REGISTRY
)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"midas_{name}", meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"midas_{name}", meaning, labels, registry=REGISTRY, multiprocess_mode="livesum")


TURNS = _counter("turns", "Turns ended.")
_ACTS = _counter("acts", "Acts of ended turns.", "act")
SHED_INTERIMS, SHED_CALLS = map(_counter("shed", "Work skipped or refused.", "work").labels, ("interim", "call"))
ERRORS = _counter("errors", "Calls that ended with an error.", "method", "status")
STORE_ERRORS = _counter("store_errors", "Store commands that failed.")
REPAIRS = _counter("store_repairs", "Sessions written again because the store had lost them or fallen behind.")
STREAMS = _gauge("streams", "Open streams.")
QUEUE_DEPTH = _gauge("queue_depth", "Jobs waiting for the model.", "priority")
UNSTORED = _gauge("unstored_sessions", "Sessions waiting to be written.")
OVERLOADED = _gauge("overloaded", "Workers that are refusing new calls.")
READY = _gauge("ready", "Workers that are serving.")

_act = cache(_ACTS.labels)


def count_turn(acts: Sequence[str]) -> None:
    TURNS.inc()
    for act in acts:
        _act(act).inc()


class MeteredModel(Model):
    def tag(self, jobs: Sequence[Job]) -> list[Turn]:
        BATCH_SIZE.observe(len(jobs))
        with INFERENCE_SECONDS.time():
            return super().tag(jobs)
