"""What a run measured, and whether that meets the targets."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from midas_client.load.plan import Load, Targets
from midas_client.load.tally import Histogram, Tally

_BUSY_CPU = 0.85
_LATE_MS = 5
_MOSTLY_REPEATS = 2


@dataclass(frozen=True)
class Latency:
    """In milliseconds; None where nothing was measured."""

    count: int
    p50: float | None
    p95: float | None
    p99: float | None
    worst: float | None

    @classmethod
    def of(cls, times: Histogram) -> Self:
        quantiles = [times.quantile(share) for share in (0.5, 0.95, 0.99, 1)]
        return cls(times.buckets.total(), *[None if each is None else round(each * 1000, 3) for each in quantiles])


@dataclass(frozen=True)
class Report:
    calls: int
    flat_out: bool
    seconds: float
    turns: int
    turns_per_second: float
    finals_ms: Latency
    interims_ms: Latency
    skipped_interims: int
    missing: int
    """Turns with no final result."""
    doubled: int
    wrong: int
    """Final results with another turn's number or text."""
    reconnects: int
    errors: dict[str, int]
    generator_cpu: float
    generator_lag_ms: Latency
    distinct_turns: int
    targets: Targets

    @classmethod
    def of(cls, load: Load, targets: Targets, tally: Tally, distinct_turns: int) -> Self:
        counts = tally.counts
        return cls(
            calls=load.calls,
            flat_out=load.flat_out,
            seconds=load.duration,
            turns_per_second=round(counts["in_window"] / load.duration, 2),
            finals_ms=Latency.of(tally.finals),
            interims_ms=Latency.of(tally.interims),
            errors=dict(tally.errors.most_common()),
            generator_cpu=round(tally.cpu, 2),
            generator_lag_ms=Latency.of(tally.lag),
            distinct_turns=distinct_turns,
            targets=targets,
            **{
                name: counts[name]
                for name in ("turns", "skipped_interims", "missing", "doubled", "wrong", "reconnects")
            },
        )

    @property
    def generator_is_bottleneck(self) -> bool:
        return self.generator_cpu > _BUSY_CPU or (self.generator_lag_ms.p99 or 0) > _LATE_MS

    @property
    def failures(self) -> list[str]:
        """Why the run failed; empty if it passed."""
        counts = {
            "turns got no final result": self.missing,
            "final results came twice": self.doubled,
            "final results were not their turn's": self.wrong,
            "calls met an error": sum(self.errors.values()),
        }
        found = [f"{count} {what}" for what, count in counts.items() if count]
        if not self.turns:
            found.append("no turn was measured")
        for name, measured, target in (
            ("p99 of finals", self.finals_ms.p99, self.targets.p99_ms),
            ("p95 of interims", self.interims_ms.p95, self.targets.interim_p95_ms),
        ):
            if target is not None and (measured is None or measured > target):
                shown = "not measured" if measured is None else f"{measured:g} ms"
                found.append(f"{name} is {shown}; the target is {target:g} ms")
        if self.turns_per_second < (least := self.targets.turns_per_second or 0):
            found.append(f"{self.turns_per_second:g} turns/s; the target is {least:g}")
        return found

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def warnings(self) -> list[str]:
        """Reasons not to take the figures as the server's own."""
        found = []
        if self.generator_is_bottleneck:
            lag = "" if self.flat_out else f" and sent events up to {self.generator_lag_ms.p99} ms late (p99)"
            found.append(
                f"midas-load is itself a bottleneck: it used {self.generator_cpu:.0%} of a core{lag}. "
                "The server may do better than this: add --processes, or give the generator cores of its own."
            )
        if self.turns > _MOSTLY_REPEATS * self.distinct_turns:
            found.append(
                f"The input has only {self.distinct_turns} different turns for the {self.turns} sent, so the "
                "server's cache makes it look faster than live calls would: use a larger --input."
            )
        return found

    def to_json(self) -> dict[str, Any]:
        verdict = ("generator_is_bottleneck", "warnings", "failures", "passed")
        return asdict(self) | {name: getattr(self, name) for name in verdict}
