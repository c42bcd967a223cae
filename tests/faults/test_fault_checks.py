"""Each check of the fault run fails on the harm that it is there for."""

import asyncio
import copy
import math
import random
import uuid
from dataclasses import replace

import pytest

from midas import ScoredAct, UnavailableError
from midas_client import AsyncClient
from tests.faults.calls import Call, play, scripts
from tests.faults.ledger import Ledger
from tests.faults.soak import SAMPLES, growth


@pytest.fixture
async def played(server):
    """A ledger, a sound call, and its stored history."""
    call = Call(uuid.uuid4().hex, scripts(1, random.Random(0))[0][:3])
    async with AsyncClient(server.address) as client:
        await play(client, call, lambda: asyncio.sleep(0), lambda: ["midas"], all_scores=True)
        history = (await client.get_session(call.id)).history
    return Ledger({"midas": {call.script: copy.deepcopy(call.results)}}, {"midas": 0.5}), call, history


def with_unlikeliest_act(turn):
    segment = turn.segments[0]
    segment.acts = [ScoredAct(min(segment.scores, key=segment.scores.get), segment.acts[0].score)]


def verdict(ledger, call, history):
    ledger.check_results(call)
    if len(call.results) == len(call.script):
        ledger.check_history(call, history)
    return {failure.partition(":")[0] for failure in ledger.report()["failures"]}


HARMS = {
    "no result": ("turns_lost", lambda call, _: (call.results.pop(), call.models.pop())),
    "a fragment lost": ("turns_lost", lambda call, _: setattr(call.results[1], "text", call.results[1].text[2:])),
    "a fragment twice": ("turns_doubled", lambda call, _: setattr(call.results[1], "text", call.results[1].text * 2)),
    "an earlier turn forgotten": ("turns_lost", lambda call, _: setattr(call.results[2], "number", 2)),
    "an earlier turn twice": ("turns_doubled", lambda call, _: setattr(call.results[2], "number", 4)),
    "a second final": ("turns_doubled", lambda call, _: setattr(call, "stray_finals", 1)),
    "another act": ("acts_differ", lambda call, _: with_unlikeliest_act(call.results[0])),
    "an error": ("1 x UnavailableError", lambda call, _: setattr(call, "error", UnavailableError("gone"))),
    "the end not stored": ("histories_wrong", lambda _, history: history.pop()),
    "the start not stored": ("histories_wrong", lambda _, history: history.pop(0)),
    "stored twice": ("histories_wrong", lambda _, history: history.append(history[-1])),
    "another act stored": (
        "histories_wrong",
        lambda _, history: setattr(history[1].result.segments[0], "acts", [ScoredAct("apology_response", 0.9)]),
    ),
}


def test_a_sound_call_passes(played):
    assert verdict(*played) == set()


@pytest.mark.parametrize(("failure", "harm"), HARMS.values(), ids=HARMS)
def test_harm_is_counted(played, failure, harm):
    ledger, call, history = played
    harm(call, history)
    assert failure in verdict(ledger, call, history)


DURING, OUTSIDE = (0, math.inf), (-2, -1)


@pytest.fixture
def after_loss(played):
    with played[0].lossy():
        return played


@pytest.mark.parametrize("kept", range(6))
def test_a_loss_excuses_an_earlier_state_only_of_a_session_that_closed_during_it(after_loss, kept):
    ledger, call, history = after_loss
    assert verdict(ledger, replace(call, closing=DURING), history[:kept]) == set()
    assert ledger.counts["rolled_back_unguarded"] == 1
    assert verdict(ledger, replace(call, closing=OUTSIDE), history[:kept]) == {"histories_wrong"}


@pytest.mark.parametrize("name", ["the start not stored", "stored twice", "another act stored"])
def test_a_loss_excuses_no_other_harm(after_loss, name):
    ledger, call, history = after_loss
    HARMS[name][1](call, history)
    assert verdict(ledger, replace(call, closing=DURING), history) == {"histories_wrong"}


@pytest.mark.parametrize(
    ("times", "failures"),
    [([OUTSIDE, DURING, OUTSIDE], set()), ([DURING, OUTSIDE, OUTSIDE], {"turns_lost", "histories_wrong"})],
)
def test_a_loss_excuses_only_the_unary_turn_that_met_it(after_loss, times, failures):
    ledger, call, history = after_loss
    del history[2:4]
    call.results[2].number = history[-1].result.number = 2
    assert verdict(ledger, replace(call, unary=True, times=times), history) == failures


def test_the_soak_tells_a_leak_from_a_cache_that_fills():
    def samples(megabytes):
        steady = {"open_files": 30, "threads": 20, "redis_mb": 2, "redis_keys": 200}
        return [steady | {"server_mb": megabytes(at)} for at in range(SAMPLES)]

    assert growth(samples(lambda at: 150 + min(at, 25))) == []
    assert growth(samples(lambda at: 150 + at / 2)) == ["server_mb grew from 167.2 to 177.2"]
