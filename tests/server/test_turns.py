"""The turn state alone, with a stand-in for the model that shows what it was asked."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas import Answer, InvalidInputError, LimitError, ScoredAct, Segment, Signals, Turn
from midas.v1 import dialog_acts_pb2 as pb
from midas_server.history import History
from midas_server.limits import Limits
from midas_server.model.model import Job
from midas_server.records import Claim, Record
from midas_server.turns import Setting, TurnState
from tests.server.events import bot, commit, discard, end, interim, speaking, stopped

BACK_CHANNELS = {"mm", "okay"}


def tag(job):
    """Its one act spells out the context, so results that are equal had equal contexts."""
    text = job.alternatives[0][0]
    act = ScoredAct("|".join(said.text for said in job.context), 1)
    signals = Signals(Answer.NONE, {}, float(not set(text.split()) <= BACK_CHANNELS), 1, 0)
    return Turn(text, [Segment(text, 0, len(text), [act])], signals, job.over_bot)


def new_state(history=None, context=tuple, **limits):
    return TurnState(history or History(), Setting(context, lambda name: name or "user", Limits(**limits)), "own")


def run(events, state=None):
    state, results = state or new_state(), []
    for event in events:
        if isinstance(outcome := state.apply(event), Job):
            outcome = state.apply(event, tag(outcome))
        if isinstance(outcome, pb.Result):
            results.append(outcome)
    return results


def seen(result):
    return result.text, result.over_bot, result.acts[0] if result.acts else None


ASKING = [speaking("I found one."), speaking("I found one. Shall I book it?"), stopped()]
WHOLE = "I found one. Shall I book it?"


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([commit("a"), interim("x"), interim("b")], ("a b", False, "")),
        ([commit("a", "1"), interim("c"), commit("A.", "1")], ("A. c", False, "")),
        ([commit("a"), interim("x"), commit("")], ("a", False, "")),
        ([commit("a"), discard(), commit("b")], ("b", False, "")),
        ([bot("<speak>Hi <break/>there</speak>"), commit("a")], ("a", False, "Hi there")),
        ([ASKING[0], interim("wait"), *ASKING[1:], commit("wait no")], ("wait no", True, "I found one.")),
        ([ASKING[1], interim("wait"), stopped("I found")], ("wait", True, "I found")),
        ([ASKING[0], interim("wait"), stopped(WHOLE)], ("wait", True, "I found one.")),
        ([bot(WHOLE), interim("wait", over_bot=True), stopped("I found")], ("wait", True, "I found")),
        ([bot(WHOLE), speaking("Or"), interim("wait"), stopped("")], ("wait", True, WHOLE)),
        ([bot(WHOLE), commit("a"), end(), stopped(""), commit("b")], ("b", False, f"{WHOLE}|a")),
        ([ASKING[0], bot(WHOLE), commit("a")], ("a", False, WHOLE)),
        ([ASKING[0], commit("a", over_bot=False)], ("a", False, "I found one.")),
        ([bot("A"), interim("a"), bot("B"), end(), commit("b")], ("b", False, "A|a|B")),
        # Noise that the recogniser takes back leaves no mark.
        ([ASKING[0], interim("the"), interim(""), *ASKING[1:], commit("yes")], ("yes", False, WHOLE)),
        # Back-channels: ended, left open, and repeated by a cumulative recogniser.
        ([ASKING[0], commit("mm"), end(), *ASKING[1:], commit("yes")], ("yes", False, WHOLE)),
        ([bot("A"), *[commit("mm", over_bot=True), end()] * 70, bot("B"), commit("a")], ("a", False, "B")),
        ([bot("A"), *[commit("mm", over_bot=True), end()] * 70, commit("a")], ("a", False, "A")),
        ([ASKING[0], commit("mm"), *ASKING[1:], commit("okay")], ("okay", False, WHOLE)),
        ([ASKING[0], interim("mm"), *ASKING[1:], interim("yes")], ("yes", False, WHOLE)),
        ([ASKING[0], interim("mm"), *ASKING[1:], interim("mm yes"), commit("Mm, yes.")], ("yes.", False, WHOLE)),
        ([ASKING[0], commit("mm", "1"), *ASKING[1:], commit("yes"), commit("Mm.", "1")], ("yes", False, WHOLE)),
        # A sentence that a back-channel cut in two is joined, and two sentences are not.
        ([bot("Shall I"), commit("mm", over_bot=True), end(), bot("go?"), commit("a")], ("a", False, "Shall I go?")),
        ([bot("Done."), commit("mm", over_bot=True), end(), bot("go?"), commit("a")], ("a", False, "Done.|go?")),
        ([bot("Shall I"), commit("no", over_bot=True), end(), bot("go?"), commit("a")], ("a", False, "Shall I|no|go?")),
        # Not new words, one utterance across the bot's end, and words that want the floor.
        ([ASKING[0], interim("okay"), *ASKING[1:], commit("okay")], ("okay", True, "I found one.")),
        ([ASKING[1], interim("okay"), stopped(), commit("okay but not today")], ("okay but not today", True, WHOLE)),
        ([ASKING[0], commit("wait"), *ASKING[1:], commit("yes")], ("wait yes", True, "I found one.")),
    ],
)
def test_text_over_bot_and_context(events, expected):
    assert seen(run([*events, end()])[-1]) == expected


def test_alternatives_join_fragment_by_fragment():
    state = new_state()
    run(
        [commit([("a", 0.5), ("b", 0.25), ("c", 0.25), ("d", 0)]), commit("e"), interim([("f", 0.75), ("g", 0.25)])],
        state,
    )
    assert state.job().alternatives == (("a e f", 0.625), ("b e g", 0.25), ("c e f", 0.125))


def test_an_ended_turn_never_changes():
    first, again, second = run([commit("a"), end(), commit("late", turn=1), commit("b"), end(turn=1, seq=1), end()])
    assert (again.text, again.turn, again.duplicate, first.duplicate) == ("a", 1, True, False)
    assert (second.text, second.turn) == ("b", 2)


def test_silence_takes_a_number_and_leaves_the_history():
    state = new_state()
    silence, again = run([commit(" ... "), end(), end(turn=1)], state)
    assert (silence.segments, again.segments, again.duplicate) == ([], [], True)
    assert (state.turn, state.storable.entries) == (2, ())


def test_a_sensitive_turn_keeps_no_words_and_shares_no_cache():
    state = new_state()
    run([commit("4111 1111")], state)
    assert state.job(sensitive=True).scope != state.job().scope
    first, again, following = run([end(sensitive=True), end(turn=1), commit("b"), end()], state)
    assert (first.text, again.text, again.acts, seen(following)[2]) == ("4111 1111", "", first.acts, "")
    assert not any(b"4111" in entry.encoded for entry in state.storable.entries)


def test_the_open_turn_is_never_storable():
    state = new_state()
    run([bot("A"), interim("a"), bot("B")], state)
    assert (state.storable.seq, len(state.storable.entries), state.seq) == (1, 1, 3)


def test_history_is_bounded_and_a_forgotten_turn_is_not_called_silence():
    state = new_state(context=lambda _: ())
    run([bot("A"), commit("a"), end()] * 100, state)
    assert len(state.storable.entries) == 64
    with pytest.raises(LimitError, match="history_segments"):
        state.apply(end(turn=1))
    run([bot("🙂" * 16_000)] * 64, state)
    assert sum(len(entry.encoded) for entry in state.storable.entries) < 300_000


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (commit("x" * 15), "text_characters"),
        (bot("x" * 21), "text_characters"),
        (commit([("a", None)] * 4), "alternatives"),
        (commit("b"), "fragments"),
        (commit("b", "x" * 300), "id_characters"),
        (interim([("a", float("nan"))]), "confidence"),
        (commit("a", turn=5), "open turn is 1"),
        (pb.Event(), "empty"),
        (end(seq=2**64 - 1), "seq"),
    ],
)
def test_a_bad_event_is_refused_by_name_and_changes_nothing(bad, cause):
    state = new_state(text_characters=20, alternatives=3, fragments=1)
    run([commit("so far")], state)
    with pytest.raises(InvalidInputError, match=cause):
        state.apply(bad)
    assert [each.text for each in run([end()], state)] == ["so far"]


def reference(steps):
    """The promises in their plainest form, for speech in which nothing is a back-channel."""
    said, fragments, tail, first, utterance = [], {}, "", None, None
    for number, (kind, text, id) in enumerate(steps):
        if kind == "speaking":
            if utterance is None:
                said.append(utterance := [text])
            utterance[0] = text
        elif kind == "stopped":
            if first and first[2] and said[first[2] - 1] is utterance:
                first[1][-1] = min(first[1][-1], utterance[0], key=lambda heard: len(heard.split()))
            utterance = None
        elif kind == "interim":
            tail = text
        elif kind == "commit" and id in fragments:
            fragments[id] = text
        elif kind == "commit":
            tail = ""
            if text:
                fragments[id or number] = text
        words = " ".join(filter(None, [*fragments.values(), tail]))
        if words and not first:
            first = utterance is not None, [each[0] for each in said], len(said)
        if kind == "end":
            yield (words, first[0], "|".join(first[1])) if words else ("", False, None)
            if words:
                said.insert(first[2], [words])
        if kind in ("end", "discard") or not words:
            fragments, tail, first = {}, "", None


def event_of(kind, text, id):
    return {
        "said": lambda: bot(text),
        "speaking": lambda: speaking(text),
        "stopped": stopped,
        "cut": lambda: stopped(text),
        "interim": lambda: interim(text),
        "commit": lambda: commit(text, id),
        "end": end,
        "discard": discard,
    }[kind]()


def scripts(bot_kinds, words):
    user_kinds = ["interim", "interim", "commit", "commit", "end", "end", "discard"]
    return st.lists(
        st.tuples(st.sampled_from(bot_kinds), st.sampled_from(["A", "A B", "A B C D E", "F"]), st.just(""))
        | st.tuples(st.sampled_from(user_kinds), st.sampled_from(words), st.sampled_from(["", "", "1", "2"])),
        min_size=8,
        max_size=40,
    )


@settings(derandomize=True, max_examples=200, deadline=None)
@given(scripts(["speaking", "stopped"], ["", "a", "b c", "a d"]))
def test_any_order_of_events_matches_the_reference(steps):
    assert list(map(seen, run([event_of(*step) for step in steps]))) == list(reference(steps))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(scripts(["said", "speaking", "speaking", "stopped", "cut"], ["", "a", "mm", "mm", "mm a", "okay"]), st.randoms())
def test_repeats_and_reconnects_change_no_result(steps, random):
    events, turn = [], 1
    for seq, step in enumerate(steps, 1):
        events.append(event_of(*step))
        events[-1].seq, events[-1].turn = seq, turn
        turn += step[0] == "end"
    calm = new_state()
    expected = {result.turn: seen(result) for result in run(events, calm)}

    state, results, stored = new_state(), [], [History()]
    for sent in range(1, len(events) + 1):
        results += run([events[sent - 1], *random.sample(events[:sent], random.randint(0, 1))], state)
        stored.append(state.storable)
        if random.random() < 0.25:  # to any earlier write, as if the store had lost the later ones
            encoded = Record(Claim("s", 1, "c", 1, 1), random.choice(stored)).encode()
            state = new_state(Record.decode(encoded).history)
            results += run(events[state.seq : sent], state)
    assert {(result.turn, seen(result)) for result in results} == set(expected.items())
    assert state.storable == calm.storable
