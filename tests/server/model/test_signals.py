import pytest

from midas_server.model.context import BOT, Said
from midas_server.model.model import Job


def signals(model, bot, user, over_bot=False):
    return model.tag([Job(((user, 1.0),), model.context([Said(BOT, bot)]), over_bot=over_bot)])[0].signals


@pytest.mark.parametrize(
    ("user", "answer"),
    [
        ("go ahead", "yes"),
        ("why not", "yes"),
        ("definitely not", "no"),
        ("yeah no", "no"),
        ("uh-uh", "no"),
        ("i'm not sure", "unsure"),
        ("yes but friday", "qualified"),
        ("yeah how much is it", "qualified"),
        ("what was that", "none"),
    ],
)
@pytest.mark.parametrize("bot", ["Shall I book it?", "Shall I book it? It's refundable."])
def test_the_documented_answers(model, bot, user, answer):
    assert signals(model, bot, user).answer == answer


@pytest.mark.parametrize("user", ["yes", "yeah", "no"])
def test_a_bare_answer_is_finished(model, user):
    assert signals(model, "Do you have a dog?", user).finished > 0.5


@pytest.mark.parametrize("filler", ["uh", "uhh", "Uhhh...", "um", "ummm"])
def test_a_trailing_hesitation_is_unfinished_however_it_is_spelled(model, filler):
    assert signals(model, "How can I help?", f"can you {filler}").finished < 0.5


def test_stop_ends_the_talk_only_if_it_is_about_nothing_else(model):
    assert signals(model, "Octopuses have three hearts.", "stop").ending > 0.5
    assert signals(model, "Shall I book it?", "stop").ending < 0.5
    over = signals(model, "Octopuses have three", "stop", over_bot=True)
    assert over.ending < 0.5 < over.interrupts


@pytest.mark.parametrize(
    ("bot", "user", "answer"),
    [
        ("Do you want to talk about movies?", "no let's talk about dogs do you have one", "no"),
        ("Do you have a dog?", "yeah do you", "yes"),
    ],
)
def test_asking_back_leaves_an_answer_standing(model, bot, user, answer):
    assert signals(model, bot, user).answer == answer
