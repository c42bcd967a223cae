"""Holds what callers saw, and what was stored, against the scripts and the undisturbed run."""

import math
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise

from midas_server.history import SEGMENTS

#: How far the company of other texts in an int8 batch may move a score.
TIE = 0.05
MUST_BE_ZERO = ("turns_lost", "turns_doubled", "acts_differ", "histories_wrong")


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

    def exposed(self, call):
        """Whether Redis may have lost some of this session when no client was there to repair it."""
        since, until = call.unguarded
        return any(since <= end and start <= until for start, end in self._losses)

    def check_results(self, call):
        counts = self.counts
        counts["turns_sent"] += call.sent
        counts["turns_lost"] += call.sent - len(call.results)
        counts["turns_doubled"] += call.stray_finals
        counts["reconnects"] += call.reconnects
        self.longest_wait = max(self.longest_wait, call.longest_wait)
        if call.error:
            self.errors[f"{type(call.error).__name__}: {call.error}"] += 1
        # Unary calls hold no checkpoint, so a turn that Redis has dropped leaves its number to the next.
        may_restart, last = call.unary and self.exposed(call), 0
        for at, (result, models) in enumerate(zip(call.results, call.models, strict=True)):
            due, last, words = at + 1 if may_restart else last + 1, result.number, call.script[at][1]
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
        said, room = [], SEGMENTS
        for (bot, _), result in zip(call.script, call.results, strict=True):
            said += [(bot, None, [None]), (result.text, result.number, _acts(result))]
        window = [entry for entry in reversed(said) if (room := room - len(entry[2])) >= 0][::-1]
        stored = [
            (each.text, each.result.number, _acts(each.result)) if each.result else (each.text, None, [None])
            for each in history
        ]
        self.counts["histories_checked"] += 1
        if [entry[:2] for entry in stored] == [entry[:2] for entry in window] and self._stored_acts_hold(call, history):
            return True
        self._count("rolled_back_unguarded" if self.exposed(call) else "histories_wrong", call)
        return False

    def _count(self, name, call):
        self.counts[name] += 1
        if name in MUST_BE_ZERO:
            numbers = [each.number for each in call.results]
            print(f"{name}: {'unary' if call.unary else 'streamed'} call {call.id}, turns {numbers}", file=sys.stderr)

    def _stored_acts_hold(self, call, history):
        """A turn that was answered but not yet stored is tagged again, perhaps by the next model."""
        results = [each.result for each in history if each.result]
        return all(
            self._agrees(result, call.script, at, set().union(*call.models[at:]))
            for at, result in enumerate(results, len(call.script) - len(results))
        )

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
