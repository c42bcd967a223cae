import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas import Answer, InvalidInputError, Signals, Turn
from midas.conversation import Utterance
from midas_server import Tagger, conversations
from midas_server.conversations import Conversation
from midas_server.engine import Engine

BOT_SAYS = ["Do you have a dog?", "<speak><s>Shall I book it?</s> It's cheap.</speak>", "and so", "<break/>"]
USER_SAYS = ["yeah", "uh huh", "wait stop", "no what about you", "", "..."]
TURNS = st.lists(
    st.builds(Utterance, st.just("bot"), st.sampled_from(BOT_SAYS))
    | st.builds(Utterance, st.just("user"), st.sampled_from(USER_SAYS), st.none(), st.booleans()),
    max_size=8,
)


def bot(text):
    return Utterance("bot", text)


def user(text, over_bot=False):
    return Utterance("user", text, None, over_bot)


def tag(model, *turns):
    return conversations.tag(model, [Conversation(model, turns)])[0]


def assert_same(found, expected):
    assert ([each.text for each in found.segments], found.acts) == (
        [each.text for each in expected.segments],
        expected.acts,
    )
    scores = [[act.score for each in turn.segments for act in each.acts] for turn in (found, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=0.005)


@pytest.fixture(scope="module")
def tagger():
    with Tagger(device="cpu") as tagger:
        yield tagger


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(TURNS, max_size=3))
def test_results_equal_a_streams(model, tagger, several):
    tagged = conversations.tag(model, [Conversation(model, turns) for turns in several])
    for turns, results in zip(several, tagged, strict=True):
        with tagger.session() as session:
            for turn, result in zip(turns, results, strict=True):
                if turn.speaker == "bot":
                    session.bot(turn.text)
                    assert result is None
                else:
                    session.commit(turn.text, over_bot=turn.over_bot)
                    assert_same(result, session.end_turn())


async def test_the_engine_gives_the_same_results(model):
    several = [[bot("Ready?"), user("uh huh", True), user("yeah")], [], [user("hello"), bot("Hi.")]]
    direct = conversations.tag(model, [Conversation(model, turns) for turns in several])
    engine = Engine()
    try:
        queued = await conversations.tag_on(engine, model, [Conversation(model, turns) for turns in several])
    finally:
        engine.close()
    assert [[turn and turn.acts for turn in each] for each in queued] == [
        [turn and turn.acts for turn in each] for each in direct
    ]


@pytest.mark.parametrize("halves", [("Ready? I have it.", "It's cheap."), ("Would you like me to", "book the table?")])
def test_a_back_channel_does_not_split_the_bots_speech(model, halves):
    conversation = Conversation(model, [bot(halves[0]), user("uh huh", True), bot(halves[1]), user("yeah")])
    conversation.jobs()
    conversation.accept([Turn("uh huh", signals=Signals(Answer.NONE, {}, 0, 1, 0), over_bot=True)])
    [reply], [unbroken] = conversation.jobs(), Conversation(model, [bot(" ".join(halves)), user("yeah")]).jobs()
    assert reply.context == unbroken.context


def test_an_interruption_does(model):
    *_, aside, _, reply = tag(model, bot("Ready? I have it."), user("wait stop", True), bot("Sorry."), user("yeah"))
    assert aside.signals.interrupts > 0.5
    assert_same(reply, tag(model, bot("Sorry."), user("yeah"))[-1])


def test_blank_turns_leave_history_unchanged(model):
    *_, reply = tag(model, bot("Shall I book it?"), user(" "), bot("<break/>"), bot("It's cheap."), user("yeah"))
    assert_same(reply, tag(model, bot("Shall I book it? It's cheap."), user("yeah"))[-1])


def test_the_bots_latest_words_outlast_any_number_of_user_turns(model):
    _, first, *_, last = tag(model, bot("Do you have a dog?"), *[user("yeah")] * 100)
    assert_same(last, first)


@pytest.mark.parametrize("names", [("assistant", "human"), ("system", "caller"), ("Agent", "CUSTOMER")])
def test_other_names_for_the_two_sides(model, names):
    said, reply = tag(model, Utterance(names[0], "Ready?"), Utterance(names[1], "yeah"))
    assert said is None
    assert_same(reply, tag(model, bot("Ready?"), user("yeah"))[-1])


def test_an_unknown_speaker_is_an_error(model):
    with pytest.raises(InvalidInputError, match=r"turn 2: .*speaker.*bot.*user"):
        tag(model, bot("Ready?"), Utterance("alice", "yeah"))


@pytest.mark.parametrize("pair", [(user("yeah"), user("no")), (user("uh huh", True), bot("and then it went on"))])
def test_the_history_read_for_a_turn_does_not_grow(model, monkeypatch, pair):
    context, read = model.context, []
    monkeypatch.setattr(model, "context", lambda said: read.append(sum(len(s.text) for s in said)) or context(said))
    assert len(tag(model, bot("Well"), *pair * 400)) == 801
    assert max(read) <= 1.1 * max(read[: len(read) // 2])
