"""Whether live calls are waiting too long for this worker to take on more."""

import logging

from midas import OverloadedError
from midas_server import metrics

log = logging.getLogger("midas")

#: People leave this many seconds between turns. A faster client is a batch job, which queueing only slows down.
HUMAN_PACE = 1.0
_LATE_SHARE, _FEWEST_LATE = 0.1, 5


class Overload:
    """The engine's priorities shed interims when the model is short of time. This sees to the rest."""

    def __init__(self, delay: float) -> None:
        """`delay` is how many seconds a live call may wait for a result; 0 never refuses."""
        self.delay = delay
        self._lag = 0.0
        self._waits = self._late = self._bad_periods = 0

    @property
    def shedding(self) -> bool:
        """The event loop is itself short of time, so even queueing an interim would hold finals up."""
        return self._lag > self.delay / 4 > 0

    @property
    def refusing(self) -> bool:
        # One bad period may be a single stall.
        return self._bad_periods >= 2

    def observe(self, wait: float, live: bool) -> None:
        self._waits += 1
        if self.delay and wait + self._lag > (self.delay if live else max(HUMAN_PACE, self.delay)):
            self._late += 1

    def observe_lag(self, lag: float) -> None:
        """How late the event loop runs, which is how long messages wait before they are seen."""
        self._lag = (self._lag + lag) / 2

    def end_period(self) -> None:
        was_refusing = self.refusing
        bad = self._late >= max(_FEWEST_LATE, _LATE_SHARE * self._waits)
        self._bad_periods = min(4, self._bad_periods + 1) if bad else max(0, self._bad_periods - 1)
        self._waits = self._late = 0
        if self.refusing != was_refusing:
            metrics.OVERLOADED.set(self.refusing)
            log.warning("overloaded: refusing new calls" if self.refusing else "taking new calls again")

    def admit(self) -> None:
        if self.refusing:
            metrics.SHED_CALLS.inc()
            raise OverloadedError(f"results are later than the limit delay_ms ({self.delay * 1000:g}): try again later")
