"""The whole recipe in miniature, from corpus archives to a served model."""

import json

import numpy as np
import pytest

from midas import Act
from midas_server.model.model import Job, Model
from midas_training import sources
from tests.training import miniature
from tests.training.miniature import train


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("rebuild")
    bert, shape = miniature.write_bert(root / "bert"), {"layers": 1, "width": 32, "heads": 2, "feedforward": 48}
    recipe = {"teacher": bert, "base": bert, "teachers": 1, "teacher_epochs": 1, "pool": 200, "batch": 64}
    recipe |= {"encoder": shape, "segmenter": shape, "epochs": 1, "segmenter_epochs": 1, "segmenter_text": 0.3}
    command = ["rebuild", miniature.write_data(root / "data"), "--recipe", json.dumps(recipe)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "DATA", miniature.write_packed(root / "packed"))
        result = train(*command, "--out", root / "model")
    assert result.exit_code == 0, result.output
    return root, command


def test_the_rebuilt_model_is_served_alike_by_both_back_ends(built):
    from midas_server.model.torch_backend import TorchBackend

    model = Model(built[0] / "model", "cpu")
    [turn] = model.tag([Job((("yes i like dogs", 1.0),), model.context([]), all_scores=True)])
    assert " ".join(segment.text for segment in turn.segments) == "yes i like dogs"
    assert list(turn.segments[0].scores) == list(Act)
    assert turn.signals is not None
    ids = [model.vocabulary.text("do you like dogs"), model.vocabulary.text("no")]
    np.testing.assert_allclose(model.backend.encode(ids), TorchBackend(model.folder, "cpu").encode(ids), atol=0.15)


def test_the_folder_holds_no_path_of_this_machine_and_is_readable_alike(built):
    files = [path for path in (built[0] / "model").rglob("*") if path.is_file()]
    assert not [path.name for path in files if b"site-packages" in path.read_bytes()]
    assert len({path.stat().st_mode for path in files}) == 1


def test_a_model_is_not_overwritten(built):
    root, command = built
    result = train(*command, "--out", root / "model")
    assert result.exit_code == 1
    assert "already exists" in result.output


def test_another_recipe_does_not_take_up_the_stages(built):
    root, command = built
    result = train(*command, "--quick", "--out", root / "other", "--work", root / "model.work")
    assert "did not make" in result.output


def test_a_run_resumes_from_its_stages_and_a_failure_leaves_no_model(built, monkeypatch):
    root, command = built

    def full_disk(network, manifest, folder, calibrate):
        (folder / "encoder.onnx").touch()
        raise OSError("No space left on device")

    monkeypatch.setattr("midas_training.trainer.optimise", lambda *_: pytest.fail("a kept stage was trained again"))
    monkeypatch.setattr("midas_training.export.write_classifier", full_disk)
    result = train(*command, "--out", root / "again", "--work", root / "model.work")
    assert "No space left" in result.output
    assert not list(root.glob("*again*"))


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [('{"teachrs": 1}', "no field 'teachrs'"), ('{"batch": "big"}', "batch"), ("[]", "JSON object"), ("{", "--recipe")],
)
def test_a_wrong_recipe_is_named(tmp_path, recipe, cause):
    result = train("rebuild", tmp_path, "--out", tmp_path / "model", "--recipe", recipe)
    assert result.exit_code == 1
    assert cause in result.output


def test_an_empty_data_folder_is_named(tmp_path):
    assert "model_written.txt" in train("rebuild", tmp_path, "--out", tmp_path / "model").output


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    import sys

    monkeypatch.delitem(sys.modules, "midas_training.rebuild", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "'.[train]'" in train("rebuild", tmp_path, "--out", tmp_path / "model").output
