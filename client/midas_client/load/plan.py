"""What load to make, and what it must achieve."""

import math
from dataclasses import dataclass, field

from midas import InvalidInputError
from midas_client.connections import ADDRESS, CONNECTIONS, TIMEOUT, Tls


@dataclass(frozen=True)
class Load:
    """Times are in seconds. docs/load.md explains each field."""

    target: str = ADDRESS
    calls: int = 100
    duration: float = 15
    warmup: float = 1
    flat_out: bool = False
    turn_every: float = 10
    interim_rate: float = 5
    right_last: float = 0.7
    speed: float = 1
    call_turns: int = 60
    processes: int = 1
    connections: int = CONNECTIONS
    timeout: float = TIMEOUT
    model: str | None = None
    seed: int = 0
    api_key: str | None = field(default=None, repr=False)
    tls: bool | Tls | None = None

    def __post_init__(self) -> None:
        for name in ("calls", "duration", "turn_every", "speed", "call_turns", "processes"):
            if not 0 < getattr(self, name) < math.inf:
                raise InvalidInputError(f"{name} must be a number above 0")
        for name, most in (("warmup", 3600), ("interim_rate", 1000), ("right_last", 1)):
            if not 0 <= getattr(self, name) <= most:
                raise InvalidInputError(f"{name} must be from 0 to {most}")


@dataclass(frozen=True)
class Targets:
    """None sets no target. Every turn must get exactly one final result in any case."""

    p99_ms: float | None = None
    interim_p95_ms: float | None = None
    turns_per_second: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value < math.inf:
                raise InvalidInputError(f"the target {name} must be a number, 0 or more")
