"""Holds what callers saw, and what was stored, against the scripts and the undisturbed run."""

import math
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

from midas_server.history import SEGMENTS

#: How far the company of other texts in an int8 batch may move a score.
TIE = 0.05
MUST_BE_ZERO = ("turns_lost", "turns_doubled", "acts_differ", "histories_wrong")


class _Said(NamedTuple):
    text: str
    number: int | None
    at: int
    segments: int


class Ledger:
    """`references[model][script]` are the undisturbed results, and `second_act[model]` is that model's threshold."""

    def __init__(self, references, second_act):
        self._references, self._second_act = references, second_act
        names = ("turns_sent", *MUST_BE_ZERO, "near_ties", "reconnects", "histories_checked", "rolled_back_unguarded")
        self.counts = Counter(dict.fromkeys(names, 0))
        self.errors, self.faults = Counter(), Counter()
        self.longest_wait = 0
        self._losses = []

    @contextmanager
    def lossy(self, everything=False):
        """Redis may drop what it acknowledges in this block, or was still replicating; or all that it has."""
        self._losses.append(span := [-math.inf if everything else time.monotonic() - 0.1, math.inf])
        yield
        span[1] = time.monotonic()

    def _exposed(self, since, until):
        """Whether Redis may have lost a write that was made between these times."""
        return any(since <= end and start <= until for start, end in self._losses)

    def check_results(self, call):
        counts = self.counts
        counts["turns_sent"] += call.sent
        counts["turns_lost"] += call.sent - len(call.results)
        counts["turns_doubled"] += call.stray_finals
        counts["reconnects"] += call.reconnects
        self.longest_wait = max([self.longest_wait, *(came - asked for asked, came in call.times)])
        if call.error:
            self.errors[f"{type(call.error).__name__}: {call.error}"] += 1
        last = highest = 0
        for at, (result, models) in enumerate(zip(call.results, call.models, strict=True)):
            # Unary calls hold no checkpoint, so a turn that Redis has dropped leaves its number to the next.
            # While there are two masters, the numbers can also go back to the other's count.
            may_restart = at and call.unary and self._exposed(*call.times[at - 1])
            due, words = (highest if may_restart else last) + 1, call.script[at][1]
            last, highest = result.number, max(highest, result.number)
            if result.number > due or len(result.text) > len(words):
                self._count("turns_doubled", call)
            elif result.text != words or (result.number < due and not may_restart):
                self._count("turns_lost", call)
            elif not self._agrees(result, call.script, at, models):
                self._count("acts_differ", call)
            elif not any(_acts(result) == _acts(self._references[each][call.script][at]) for each in models):
                counts["near_ties"] += 1

    def check_history(self, call, history):
        """Whether the stored history is the call's last window: its words, numbers and acts, in order."""
        said = []
        for at, ((bot, _), result) in enumerate(zip(call.script, call.results, strict=True)):
            said += [_Said(bot, None, at, 1), _Said(result.text, result.number, at, len(result.segments))]
        self.counts["histories_checked"] += 1
        if self._holds(call, history, _window(said)):
            return True
        rolled_back = any(self._holds(call, history, each) for each in self._after_loss(call, history, said))
        self._count("rolled_back_unguarded" if rolled_back else "histories_wrong", call)
        return False

    def _after_loss(self, call, history, said):
        """The windows that lost writes could leave. A loss never adds, changes or reorders a turn."""
        if not call.unary:
            if self._exposed(*call.closing):
                yield from (_window(said[:count]) for count in range(len(said)))
            return
        # Each turn is stored before its reply, so only one that met a loss may be missing.
        kept, unmatched = [], [_key(each) for each in history if each.result]
        for bot, user in reversed(list(zip(said[::2], said[1::2], strict=True))):
            if unmatched[-1:] == [user[:2]]:
                unmatched.pop()
            elif self._exposed(*call.times[user.at]):
                continue
            kept[:0] = bot, user
        yield _window(kept)

    def _holds(self, call, history, window):
        """A turn that was answered but not yet stored is tagged again, perhaps by the next model."""
        return [_key(each) for each in history] == [each[:2] for each in window] and all(
            self._agrees(stored.result, call.script, said.at, set().union(*call.models[said.at :]))
            for stored, said in zip(history, window, strict=True)
            if stored.result
        )

    def _count(self, name, call):
        self.counts[name] += 1
        if name in MUST_BE_ZERO:
            numbers = [each.number for each in call.results]
            print(f"{name}: {'unary' if call.unary else 'streamed'} call {call.id}, turns {numbers}", file=sys.stderr)

    def _agrees(self, result, script, at, models):
        """Whether the acts are those of the undisturbed run, near-ties aside."""
        expected = [(self._references[model][script][at], model) for model in models]
        return any(_acts(result) == _acts(each) or self._near_tie(result, each, model) for each, model in expected)

    def _near_tie(self, result, expected, model):
        if [each.text for each in result.segments] != [each.text for each in expected.segments]:
            return False
        for got, wanted in zip(result.segments, expected.segments, strict=True):
            if any(abs(each.score - wanted.scores[each.act]) > TIE for each in got.acts):
                return False
            in_question = {each.act for each in got.acts} ^ {each.act for each in wanted.acts}
            scores = [wanted.scores[act] for act in in_question | {each.act for each in got.acts}]
            bar = max(wanted.scores.values()) * self._second_act[model]
            if in_question and min(high - low for low, high in pairwise(sorted([*scores, bar]))) > TIE:
                return False
        return True

    def report(self):
        failures = [f"{name}: {self.counts[name]}" for name in MUST_BE_ZERO if self.counts[name]]
        return {
            **self.counts,
            "longest_wait_seconds": round(self.longest_wait, 1),
            "faults": dict(sorted(self.faults.items())),
            "errors": self.errors.total(),
            "failures": failures + [f"{count} x {error}" for error, count in self.errors.items()],
        }


def _acts(turn):
    return [(each.text, sorted(scored.act for scored in each.acts)) for each in turn.segments]


def _key(stored):
    return stored.text, stored.result.number if stored.result else None


def _window(said):
    room = SEGMENTS
    return [each for each in reversed(said) if (room := room - each.segments) >= 0][::-1]
