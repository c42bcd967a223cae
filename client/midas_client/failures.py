"""What a failed call means: whether to try again, how soon, and what to tell the caller."""

import random
import time

from grpc import StatusCode

from midas import DeadlineError, LimitError, MidasError, UnavailableError, wire

#: What gRPC reports when a connection breaks, depending on the moment and on the proxies between.
BROKEN = frozenset({StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.INTERNAL, StatusCode.UNKNOWN})

_ADVICE = {
    StatusCode.UNAUTHENTICATED: "Pass an api_key that the server knows.",
    StatusCode.ALREADY_EXISTS: 'Use another id, or mode="either" to resume it.',
    StatusCode.NOT_FOUND: 'It may have expired; session(id, mode="either") starts it afresh.',
    StatusCode.ABORTED: "This session object is finished; client.session(id) opens the session again.",
    StatusCode.RESOURCE_EXHAUSTED: "Try again shortly, or add servers.",
    StatusCode.UNIMPLEMENTED: "Check that the address is that of `midas serve`.",
    StatusCode.UNAVAILABLE: "Check that `midas serve` and its Redis are up, and that tls matches the server.",
    StatusCode.DEADLINE_EXCEEDED: "Raise timeout, or check the server's load.",
}


def explained(code: StatusCode, details: str | None, address: str) -> MidasError:
    details = (details or code.name).rstrip(".")
    if code is StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
        return LimitError(f"{details}. Send less in one call.")
    if code is StatusCode.UNAVAILABLE:
        details = f"{address} is unavailable: {details}"
    elif code is StatusCode.DEADLINE_EXCEEDED:
        details = f"{address} did not answer in time"
    return wire.error_of(code, f"{details}. {_ADVICE[code]}" if code in _ADVICE else details)


def pause(failures: int) -> float:
    """Seconds to wait after this many failures in a row: none at first, then with jitter so that clients spread out."""
    return 0 if failures < 2 else min(1, 0.01 * 2 ** min(failures, 8)) * random.uniform(0.5, 1)


class Attempts:
    """The retries of one unary call, all within one deadline."""

    def __init__(self, address: str, timeout: float) -> None:
        self._address = address
        self._deadline = time.monotonic() + timeout
        self._last: MidasError | None = None
        self.failures = 0

    @property
    def time_left(self) -> float:
        return self._deadline - time.monotonic()

    def failed(self, code: StatusCode, details: str | None) -> float:
        """The pause before the next attempt. Raises if there is to be none."""
        error = explained(code, details, self._address)
        self.failures += 1
        wait = pause(self.failures)
        if code in BROKEN and wait < self.time_left and (error.retryable or self.failures < 3):
            self._last = error
            return wait
        cut_short = isinstance(error, DeadlineError) and isinstance(self._last, UnavailableError)
        raise (self._last if cut_short and self._last else error) from None
