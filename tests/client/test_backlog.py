from hypothesis import given, settings
from hypothesis import strategies as st

from midas import Answer, ScoredAct, Segment, Signals, Turn
from midas.v1 import dialog_acts_pb2 as pb
from midas_client.backlog import Backlog
from midas_server.history import History
from midas_server.limits import Limits
from midas_server.model.model import Job
from midas_server.turns import Setting, TurnState

texts = st.sampled_from(["", "...", "uh", "uh huh", "uh huh but wait", "wait"])
words = st.builds(
    lambda text, over_bot: {"alternatives": [{"text": text}], "over_bot": over_bot},
    texts,
    st.sampled_from([None, None, None, True, False]),
)
interims = st.lists(words.map(lambda each: {"interim": each}), max_size=5)
others = st.sampled_from(
    [
        {"end_turn": {}},
        {"discard_turn": {}},
        {"bot_stopped": {}},
        {"bot_said": {"text": "Shall I go on?"}},
        {"bot_speaking": {"heard_so_far": "Shall I"}},
    ]
) | words.map(lambda each: {"commit": each})


def results(events):
    """The server's final results, with each job's input standing in for what a model would make of it."""
    state, found = TurnState(History(), Setting(tuple, lambda name: name or "user", Limits()), ""), []
    for event in events:
        if isinstance(outcome := state.apply(event), Job):
            signals = Signals(Answer.NONE, {}, float("wait" in repr(outcome.alternatives)), 0, 0)
            outcome = state.apply(event, Turn(repr(outcome), [Segment("a", 0, 1, [ScoredAct("a", 1)])], signals))
        if isinstance(outcome, pb.Result):
            found.append(outcome)
    return found


def kept(kinds):
    events, backlog = [pb.Event(seq=seq, **kind) for seq, kind in enumerate(kinds, 1)], Backlog()
    for event in events:
        backlog.add(event)
    return events, backlog.after(0, len(events))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(interims, others), max_size=8))
def test_dropping_superseded_interims_changes_no_result(steps):
    events, replayed = kept([*(kind for run, other in steps for kind in [*run, other]), {"end_turn": {}}])
    assert results(replayed) == results(events)


def test_a_run_of_interims_keeps_its_first_and_last():
    _, replayed = kept([{"interim": {"alternatives": [{"text": "a" * size}]}} for size in range(1, 100)])
    assert [event.seq for event in replayed] == [1, 99]
