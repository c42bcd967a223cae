from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchcrf import CRF

from midas import InvalidInputError
from midas_server.model import decode, window
from midas_server.model.context import CUT_IN, KEPT, OPENED, TOOK_BACK, Said, known_as, punctuated, roles
from midas_server.model.manifest import STARTING_POINT, Manifest
from midas_training.custom import loop, pretrain
from midas_training.custom.dialogues import Row, described, split
from midas_training.custom.tagging import chain_loss


def test_the_shipped_starting_point_is_small_and_fits_the_shipped_encoder():
    assert Manifest.read(STARTING_POINT).encoder_digest == pretrain.encoder_digest()
    assert sum(path.stat().st_size for path in STARTING_POINT.iterdir()) < 5e6


def test_roles_follow_the_floor_and_the_known_names():
    assert roles("aabacb", []) == [OPENED, KEPT, TOOK_BACK, TOOK_BACK, CUT_IN, CUT_IN]
    assert roles("ab", ["b"]) == [OPENED, 4 + TOOK_BACK]
    assert [known_as(name, ["agent", "caller"]) for name in ("bot", "User", "Ann")] == ["agent", "caller", "ann"]


def test_only_marks_that_end_a_word_are_kept():
    assert punctuated('Uh-huh, it\'s 3.5… "Really?" I -') == "uh huh , its 3 5 . really ? i -"


def test_the_crf_agrees_with_counting_every_path():
    torch.manual_seed(0)
    crf, emissions = CRF(3, batch_first=True).requires_grad_(False), torch.randn(4, 3)
    crf.start_transitions.zero_(), crf.end_transitions.zero_(), crf.transitions.normal_()
    paths = torch.tensor(list(product(range(3), repeat=4)))
    chances = (emissions[range(4), paths].sum(1) + crf.transitions[paths[:, :-1], paths[:, 1:]].sum(1)).softmax(0)
    counted = [[chances[paths[:, at] == label].sum() for label in range(3)] for at in range(4)]
    np.testing.assert_allclose(decode.marginals(emissions.numpy(), crf.transitions.numpy()), counted, atol=1e-5)
    partly = chain_loss(crf, emissions[None], torch.tensor([[2, -1, -1, 1]]))
    torch.testing.assert_close(partly, -chances[(paths[:, 0] == 2) & (paths[:, 3] == 1)].sum().log())


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(0, 200), min_size=1, max_size=4).filter(any))
def test_each_utterance_is_read_once_with_context_from_its_own_conversation(lengths):
    def score(vectors, speakers, backward):
        return np.concatenate([vectors, np.broadcast_to(vectors[:, :1], vectors.shape)], -1)

    said = [[Said("a", f"{number} {at}") for at in range(length)] for number, length in enumerate(lengths)]
    layout, places = window.Layout.of(said, []), np.arange(sum(lengths))
    reading = window.finished(window.read(layout, places[:, None], score, Manifest.read(STARTING_POINT), 100, True))
    assert reading.forward[:, 0].tolist() == reading.backward[:, 0].tolist() == places.tolist()
    for start, end in pairwise(layout.bounds):
        for at in range(start, end):
            assert min(32, at - start) <= at - reading.forward[at, 1] <= min(63, at - start)
            assert min(32, end - 1 - at) <= reading.backward[at, 1] - at <= min(63, end - 1 - at)


@pytest.mark.parametrize(("count", "length"), [(1, 10), (3, 40), (10, 5)])
def test_every_label_is_in_exactly_one_part(count, length):
    dialogues = [[Row("a", f"{number} {at}", "x") for at in range(length)] for number in range(count)]
    parts = [[row for each in part for row in each if row.label] for part in split(dialogues)]
    assert all(parts)
    assert sorted(row for part in parts for row in part) == sorted(row for each in dialogues for row in each)


def test_the_manifest_names_returning_speakers_and_needs_a_tag_set():
    start = Manifest.read(STARTING_POINT)
    dialogues = [[Row("bot", "hello"), Row(f"guest {number}", "hi", str(number))] for number in range(6)]
    manifest = described(dialogues, start, "x")
    assert (manifest.speakers, manifest.context.untagged, manifest.context.punctuation) == (["bot"], ["bot"], False)
    with pytest.raises(InvalidInputError, match="different labels, and this has 1"):
        described(dialogues[:1], start, "x")
    with pytest.raises(InvalidInputError, match="at least 10 labelled"):
        split(dialogues)


def trained(checkpoint=None, validate=None, interrupt_at=None):
    torch.manual_seed(0)
    module, seen = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(8, 1)), []

    def loss_of(batch):
        if batch == interrupt_at:
            raise KeyboardInterrupt
        seen.append(batch)
        return module(torch.ones(8)).square().sum()

    return loop.train(module, loss_of, list(range(16)), 0.01, validate, checkpoint), seen, module[1].weight.tolist()


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", -1)
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "training", interrupt_at=9)
    assert trained(tmp_path / "training") == (16, list(range(9, 16)), trained()[2])


def test_training_stops_early_and_keeps_the_best_weights():
    best, seen, weights = trained(validate=iter([3, 1, 2, 2, 2, 0]).__next__)
    assert (best, len(seen)) == (6, 12)
    assert weights == trained(validate=iter([3, 1, 5, 5, 5]).__next__)[2]
    assert weights != trained(validate=iter([3, 2, 1, 5, 5, 5]).__next__)[2]
