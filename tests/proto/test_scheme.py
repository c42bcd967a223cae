"""The scheme against the MIDAS paper: section 3, and tables 4 to 7."""

from itertools import product

import pytest

from midas import FROM_SWBD_DAMSL, TO_ISO_24617_2, Act, Category, InvalidInputError, ScoredAct, Segment, Turn
from midas.scheme import compatible, labels, priority

UNDER = {
    "question": "factual_question opinion_question yes_no_question",
    "command": "task_command invalid_command",
    "answer": "positive_answer negative_answer other_answer",
    "opinion": "complaint appreciation general_opinion comment",
    "statement": "statement_non_opinion",
    "social_convention": "closing opening thanks apology apology_response hold back_channeling",
    "incomplete": "abandon nonsense",
    "other": "other",
}
SWBD = {
    "statement_non_opinion": "sd",
    "back_channeling": "b bk bh",
    "general_opinion": "sv ^q bf ^2 b^m",
    "positive_answer": "aa ny na ny^e aap am",
    "abandon": "% %-",
    "appreciation": "ba",
    "yes_no_question": "qy qy^d",
    "closing": "fc",
    "negative_answer": "nn ar ng nn^e arp nd",
    "other_answer": "h no",
    "other": "o fo bc by fw qrr oo cc co t1 ^g",
    "task_command": "ad",
    "hold": "^h",
    "complaint": "br",
    "opening": "fp",
    "apology_response": "bd",
    "apology": "fa",
    "thanks": "ft",
    None: "x qw qo qh t3 qw^d",
}


def test_there_are_23_acts_equal_to_their_names():
    assert list(Act) == " ".join(UNDER.values()).split()
    assert len(Act) == 23


@pytest.mark.parametrize(("category", "acts"), UNDER.items())
def test_each_act_has_its_category(category, acts):
    assert list(Category(category).acts) == acts.split()
    assert {Act(act).category for act in acts.split()} == {category}


@pytest.mark.parametrize(
    ("node", "children"),
    [
        ("semantic_request", "initiative responsive"),
        ("initiative", "question command"),
        ("responsive", "answer opinion statement"),
        ("functional_request", "social_convention incomplete other"),
    ],
)
def test_a_node_holds_its_childrens_acts(node, children):
    assert Category(node).acts == tuple(act for child in children.split() for act in Category(child).acts)


def test_sub_categories():
    assert Category.OPEN_ENDED_QUESTION.acts == ("factual_question", "opinion_question")
    assert Category.ADDITIONAL_OPINION.acts == ("complaint", "appreciation", "general_opinion")
    assert Act.COMMENT.path == ("semantic_request", "responsive", "opinion")


def test_only_two_pairs_of_categories_exclude_each_other():
    for first, second in product(Act, Act):
        excluded = {first.category, second.category} in ({"opinion", "statement"}, {"question", "answer"})
        assert compatible(first, second) is not excluded


def test_priority_is_by_category_then_score_and_functional_acts_keep_their_order():
    scores = {act: index / 23 for index, act in enumerate(Act)}
    groups = [acts.split() for acts in UNDER.values()]
    expected = [act for group in groups[:5] for act in reversed(group)] + [act for group in groups[5:] for act in group]
    assert sorted(Act, key=lambda act: priority(act, scores[act])) == expected


def test_a_categorys_score_sums_its_acts_up_to_one():
    scores = dict.fromkeys(Act, 0.0) | {"factual_question": 0.5, "yes_no_question": 0.25, "task_command": 0.5}
    segment = Segment("", 0, 0, [], scores)
    assert segment.category_score("question") == 0.75
    assert segment.category_score(Category.INITIATIVE) == 1
    assert segment.category_score("answer") == 0
    with pytest.raises(InvalidInputError, match="all_scores"):
        Segment("", 0, 0, []).category_score("question")


def test_a_turns_acts_come_once_each_and_primary_is_the_best_of_the_first():
    scored = [("thanks", 0.99), ("positive_answer", 0.9), ("factual_question", 0.6), ("factual_question", 0.8)]
    turn = Turn("", [Segment("", at, at, [ScoredAct(*each)]) for at, each in enumerate(scored)])
    assert turn.acts == ["factual_question", "positive_answer", "thanks"]
    assert (turn.primary.act, turn.primary.score, turn.primary.segment.start) == ("factual_question", 0.8, 3)
    assert Turn().primary is None


def test_other_labels_stay_strings_and_go_by_score():
    assert [type(each) for each in labels(["hold", "joy"])] == [Act, str]
    assert priority("joy", 0.9) < priority("anger", 0.2)


def test_swbd_damsl_mapping():
    expected = {tag: act for act, tags in SWBD.items() for tag in tags.split()}
    assert {tag: FROM_SWBD_DAMSL[tag] for tag in expected} == expected
    for cluster in FROM_SWBD_DAMSL.keys() - expected.keys():
        assert {expected[tag] for tag in cluster.split("_") if tag != '"'} == {FROM_SWBD_DAMSL[cluster]}


def test_iso_mapping():
    assert set(TO_ISO_24617_2) == set(Act)
    assert [act for act, functions in TO_ISO_24617_2.items() if not functions] == ["abandon", "nonsense"]
    assert TO_ISO_24617_2[Act.YES_NO_QUESTION] == ("Propositional-Question", "Check-Question")
    assert TO_ISO_24617_2[Act.HOLD] == ("Stalling", "Pausing")
    assert TO_ISO_24617_2[Act.INVALID_COMMAND] == ("Instruct", "Suggest", "Request", "Offer", "Promise")
