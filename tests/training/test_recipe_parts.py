"""Readers, sources, the pool, targets and batching."""

import json
import lzma
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from midas import Act, Answer, InvalidInputError
from midas_server.model.decode import FLAGS
from midas_server.model.manifest import SHIPPED, TOKENIZER, Shape
from midas_server.model.network import Classifier, Encoder
from midas_server.model.vocabulary import PAD, Vocabulary
from midas_server.model.words import normalise
from midas_training import boundaries, corpora, examples, pool, segmenter, sources, student, targets, trainer
from midas_training.examples import Example
from midas_training.teacher import Marked
from tests.training import miniature
from tests.training.miniature import CHAT

quick = settings(derandomize=True, max_examples=60, deadline=None)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return miniature.write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def gathered(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "DATA", miniature.write_packed(data / "packed"))
        return sources.gather(data)


@pytest.mark.parametrize(
    "name",
    sorted({*miniature.CORPORA} - {"ami", "circa", "clinc150", "hwu64", "mrda", "slurp", "swda"}),
)
def test_each_format_gives_the_same_conversation(data, name):
    [conversation] = corpora.read(name, data)
    assert [line.text for line in conversation] == CHAT
    assert conversation[0].speaker == conversation[2].speaker != conversation[1].speaker


def test_a_meeting_turn_keeps_its_units(data):
    assert corpora.read("mrda:test", data)[0][0] == ("a", "so we start now.\nis that fine?")


def test_a_missing_corpus_is_named(tmp_path):
    with pytest.raises(InvalidInputError, match=r"fed\.tar\.xz is missing"):
        corpora.read("fed", tmp_path)


def test_rows_get_our_names_and_their_previous_segment(data):
    [row, _] = examples.human_rows(data, held_out=True)
    assert row == Example(
        "human", "what do you like", ("well", "i like dogs"), ((), ("general_opinion", "positive_answer"))
    )


def test_row_keys_find_their_text_and_notice_another_release(data, tmp_path):
    [row] = examples.read_packed(miniature.pack(tmp_path / "a.xz", [miniature.keyed_row("fed")]), data)
    assert (row.prompt, row.segments) == ("do you like dogs", ("yeah i have two", "do you"))
    with pytest.raises(InvalidInputError, match="not the release"):
        examples.read_packed(miniature.pack(tmp_path / "b.xz", [miniature.keyed_row("fed", "other")]), data)


def test_a_reply_finds_its_prompt_among_the_human_labelled_rows(data, tmp_path):
    [row] = examples.read_packed(miniature.pack(tmp_path / "a.xz", [miniature.reply_row()]), data)
    assert (row.prompt, row.segments) == ("do you like cats", ("not much",))
    with pytest.raises(InvalidInputError, match="needs the data folder"):
        examples.read_packed(tmp_path / "a.xz")
    for number in (0, 999):
        with pytest.raises(InvalidInputError, match=r"human_labelled\.txt is not the release"):
            examples.read_packed(miniature.pack(tmp_path / "b.xz", [miniature.reply_row(number)]), data)


def test_nothing_reported_on_is_gathered(data, gathered):
    rows = [*gathered.labelled, *gathered.development, *gathered.dialogue]
    held_out = {row[1:3] for row in examples.human_rows(data, held_out=True)}
    assert not [row for row in rows if row[1:3] in held_out or "reserved" in row.prompt]
    assert not {row.source for row in rows} & {"cornell_movie", "convai2_wild", "fed", "swda"}
    assert not {row.source for row in rows} & {"other_bots", "task_bots", "every_act", "not_consent"}
    assert gathered.development
    assert not {row.prompt for row in gathered.development} & {row.prompt for row in gathered.labelled}


def test_a_made_turn_that_starts_as_a_tested_row_is_dropped():
    made = [Example("", "Like it?", turn) for turn in [("no",), ("no", "why"), ("no way",), ("well", "no")]]
    assert sources.without(made, [Example("", "like it", ("no",))]) == made[2:]


@pytest.mark.parametrize("folder", ["written", "replies", "labelled", "development", "held_out"])
def test_the_packaged_rows_follow_the_scheme(folder):
    names, paths = {*Act}, list(examples.DATA.glob(f"{folder}/*.xz"))
    assert paths
    for row in (json.loads(line) for path in paths for line in lzma.decompress(path.read_bytes()).splitlines()):
        turn = row["turns"][-1] if "turns" in row else row
        assert len(turn["labels"]) == len(turn.get("segments") or turn["words"])
        assert all({*acts} <= names and 1 <= len(acts) <= 2 for acts in turn["labels"])
        if signals := turn.get("signals"):
            assert {*signals} == {"answer", *FLAGS}
            assert Answer(signals["answer"])


def test_the_pool_is_seeded_and_fits_the_network(gathered):
    built = pool.build(gathered, 300, random.Random(0))
    assert built == pool.build(gathered, 300, random.Random(0))
    assert len({row[1:3] for row in built}) > len({row[1:3] for row in gathered.labelled}) + 50
    assert all(pool.fits(row) and all(row.segments) for row in built)


def test_a_cut_off_turn_is_a_proper_prefix_that_ends_inside_a_segment():
    row = Example("", "", ("yes please", "book it for two"))
    cuts = {" ".join(pool.cut_off(row, random.Random(seed)).segments) for seed in range(40)}
    assert cuts == {"yes", "yes please book", "yes please book it", "yes please book it for"}


@pytest.mark.parametrize(
    ("first", "second", "acts"),
    [
        (("general_opinion",), ("opinion_question",), ("general_opinion", "opinion_question")),
        (("hold",), ("closing",), ("closing",)),
        (("thanks",), ("thanks",), ("thanks",)),
        (("positive_answer",), ("yes_no_question",), None),
        (("positive_answer", "task_command"), ("thanks",), None),
        (("hold",), ("abandon",), None),
        ((), ("thanks",), None),
    ],
)
def test_segments_that_run_together_keep_both_sides_acts_or_stay_apart(first, second, acts):
    joined = pool.run_together(Example("", "", ("a", "b"), (first, second)), random.Random(0))
    assert joined == (acts and Example("", "", ("a b",), (acts,)))


def test_written_lines_teach_every_boundary(gathered):
    found = segmenter.best_marked(gathered, random.Random(0))
    assert segmenter.Window(["sit", "down", "now"], [0, 1]) in found
    assert not np.isnan(segmenter.known(found)).any()


def test_only_uncommon_words_are_swapped_and_never_for_padding():
    torch.manual_seed(0)
    encoder = Encoder(12, Shape(layers=1, width=8, heads=1, feedforward=8, positions=8))
    inputs = Marked([[2, rare] for rare in range(3, 12)] * 10 + [[2] * 20_000], [[0]] * 91)
    before = inputs.tokens.values.copy()
    segmenter.swap_rare_words(inputs, encoder, seed=0)
    changed = inputs.tokens.values != before
    assert 15 < changed.sum() < 55
    assert not changed[before == 2].any()
    assert PAD not in inputs.tokens.values


def test_averaging_gives_the_mean_and_leaves_its_parts():
    parts = [torch.nn.Linear(3, 2) for _ in range(3)]
    weights = torch.stack([part.weight.detach().clone() for part in parts])
    torch.testing.assert_close(trainer.averaged(parts).weight, weights.mean(0))
    assert torch.equal(parts[0].weight, weights[0])


def test_calibration_brings_scores_a_little_under_the_share_that_is_right():
    network, rows = (
        Classifier.read(SHIPPED),
        examples.read_packed(examples.DATA / "written/chatbots.jsonl.xz")[:400],
    )
    turns, known = student.Turns(rows, Vocabulary(SHIPPED / TOKENIZER), 64), targets.known(rows)
    network.scorer.head.bias.data += 2
    student.calibrate(network, turns, known)
    acts = student.predict(network, turns)[:, targets.ACTS].sum() / known[:, targets.ACTS].sum()
    assert 0.9 < acts < 0.995


def test_a_comma_cuts_only_after_a_phrase_that_stands_alone():
    standalone = boundaries.standalone_phrases(["Yeah."] * 20 + ["Well, fine."] * 20)
    assert boundaries.split("Yeah, I do. Well, I did. Yeah, Sam.", standalone) == [
        *("Yeah,", "I do.", "Well, I did.", "Yeah, Sam.")
    ]


@quick
@given(st.text("ab I'.,?!-\n", max_size=40))
def test_splitting_and_bare_spelling_keep_the_words(text):
    assert normalise(" ".join(map(examples.bare, boundaries.split(text, {"a"})))) == normalise(text)


def test_a_boundary_is_read_at_each_words_last_piece():
    marked = segmenter.marked([segmenter.Window(["ab", "c", "def"], [0, 1])], lambda word: [7] * len(word), [1], [2])
    assert marked.marks.values.tolist() == [2, 3]


def test_unknown_targets_teach_nothing():
    row = Example("", "", ("well", "no"), ((), ("negative_answer",)), {"answer": "no"})
    known = torch.from_numpy(targets.known([row]))
    logits = torch.zeros(known.shape, requires_grad=True)
    targets.loss(logits, known).backward()
    assert torch.equal(logits.grad == 0, known.isnan())
    assert {name for name, column in targets.COLUMNS.items() if logits.grad[1, column] < 0} == {"negative_answer", "no"}


@quick
@given(st.lists(st.lists(st.integers(1, 99), min_size=1, max_size=6), min_size=1, max_size=40), st.integers(1, 9))
def test_batches_hold_each_row_once_an_epoch(rows, size):
    ragged = trainer.Ragged(rows)
    plan = trainer.batches(np.arange(len(rows)), ragged.lengths, size, 2, seed=0)
    assert sorted(np.concatenate(plan)) == sorted([*range(len(rows))] * 2)
    assert max(map(len, plan)) <= size
    assert [[value for value in row if value] for row in ragged.padded(plan[0])] == [rows[at] for at in plan[0]]
