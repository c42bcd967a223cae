"""One model, pretrained and fitted through the commands, then served every way."""

import csv
import json
import random

import numpy as np
import pytest
from click.testing import CliRunner

from midas import InvalidInputError, ModelError
from midas_client import Client
from midas_server import Tagger
from midas_server.cli import main as midas
from midas_server.model.backends import OnnxBackend
from midas_server.model.torch_backend import TorchBackend
from midas_training.cli import main as midas_train

# "okay" depends on what came before it, and "well" on what comes after. The narrator is never labelled.
EXCHANGES = [
    [("agent", "Shall I book the table?", "offer"), ("caller", "okay", "[b]accept")],
    [("agent", "The weather is cold today.", "remark"), ("caller", "okay", "nod")],
    [("caller", "well", "before thanks"), ("caller", "thank you so much", "thanks")],
    [("caller", "well", "before refusal"), ("caller", "no never", "refusal")],
    [("narrator", "a pause", "")],
]


def talk(*exchanges):
    return [{"speaker": speaker, "text": text} for number in exchanges for speaker, text, _ in EXCHANGES[number]]


def labels(*exchanges):
    return [[label] if label else None for number in exchanges for *_, label in EXCHANGES[number]]


def run(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work, rng = tmp_path_factory.mktemp("custom"), random.Random(0)
    rows = [(number, *row) for number in range(10) for each in rng.choices(EXCHANGES, k=10) for row in each]
    with (work / "calls.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("conversation", "speaker", "text", "label"), *rows])
    assert run(midas_train, "pretrain", work / "calls.csv", "--out", work / "start", "--epochs", 2).exit_code == 0
    fitted = run(midas_train, "fit", work / "calls.csv", "--from", work / "start", "--out", work / "calls")
    assert fitted.exit_code == 0, fitted.output
    (work / "report").write_text(fitted.stdout)
    return work


@pytest.fixture(scope="module")
def tagger(work):
    with Tagger(work / "calls", "cpu") as tagger:
        yield tagger


def test_fit_reports_held_out_scores_and_leaves_only_the_model(work):
    scores = json.loads((work / "calls/manifest.json").read_text())["scores"]["held_out"]
    assert scores["whole conversations"]["accuracy"] > 85 > scores["commonest label"]["accuracy"]
    assert "[b]accept" in (work / "report").read_text()
    assert {path.name for path in work.iterdir()} == {"calls.csv", "start", "calls", "report"}


def test_fit_refuses_to_overwrite_or_to_hide_the_shipped_model(work):
    before = (work / "calls/manifest.json").stat()
    assert "already exists" in run(midas_train, "fit", work / "calls.csv", "--out", work / "calls").output
    assert "another --name" in run(midas_train, "fit", work / "calls.csv", "--out", work / "midas").output
    assert (work / "calls/manifest.json").stat().st_mtime_ns == before.st_mtime_ns


def test_a_starting_point_is_not_served(work):
    with pytest.raises(ModelError, match="starting point"):
        Tagger(work / "start")


def test_whole_conversations_are_read_both_ways(tagger):
    long = random.Random(1).choices(range(5), k=80)
    tagged = tagger.tag([talk(0, 2, 4, 3, 1), [], talk(*long)], all_scores=True)
    found = [[turn and turn.acts for turn in each] for each in tagged]
    assert found[:2] == [labels(0, 2, 4, 3, 1), []]
    assert np.mean([ours == true for ours, true in zip(found[2], labels(*long), strict=True)]) > 0.9
    assert sum(tagged[0][0].segments[0].scores.values()) == pytest.approx(1, abs=1e-4)


def test_text_is_one_utterance_and_segments_are_as_given(tagger):
    turns = [{"text": "no never. thank you so much " * 200}, {"segments": ["well", "no never"]}, {"text": " "}]
    [tagged] = tagger.tag([[{"speaker": "a stranger"} | turn for turn in turns]])
    assert [len(turn.segments) for turn in tagged] == [1, 2, 0]
    assert [(each.start, each.end) for each in tagged[1].segments] == [(0, 4), (5, 13)]


def test_a_session_uses_its_history_past_the_window(tagger):
    with tagger.session() as session:
        for _ in range(20):
            session.bot("Shall I book the table?")
            assert session.user("okay").acts == ["[b]accept"]
            assert session.user("The weather is cold today.", speaker="Agent").acts == ["remark"]
            turn = session.user([("okay", 0.9), ("o k", 0.1)])
            assert (turn.acts, turn.signals) == (["nod"], None)
    with pytest.raises(InvalidInputError, match="context"):
        tagger.tag_turn("other", "a pause", speaker="narrator")


def test_a_server_holds_it_beside_the_midas_model(work, start_server):
    with Client(start_server("--model", work / "calls").address) as client:
        custom, shipped = client.describe().models
        assert (custom.name, custom.speakers, custom.signals) == ("calls", ["agent", "caller"], False)
        with client.session(model="calls") as session:
            assert session.user("thank you so much", speaker="Zoë").acts == ["thanks"]
        with client.session(model=shipped.name) as session:
            assert session.user("thank you so much").signals
        assert [turn.acts for turn in client.tag([talk(3, 2)])[0]] == labels(3, 2)


def test_a_refused_speaker_does_not_end_the_session(work, tagger, start_server):
    with Client(start_server("--model", work / "calls").address) as client:
        assert client.describe().models[0].context_speakers == ["narrator"]
        for service in (client, tagger):
            with service.session() as session:
                session.bot("Shall I book the table?")
                with pytest.raises(InvalidInputError, match="context"):
                    session.user("a pause", speaker=" Narrator")
                assert session.user("okay").acts == ["[b]accept"]


def test_midas_tag_reads_a_file(work, tmp_path):
    (path := tmp_path / "in.jsonl").write_text(json.dumps({"turns": talk(4, 2, 0)}))
    turns = json.loads(run(midas, "tag", "--input", path, "--model", work / "calls").stdout)["turns"]
    assert [turn.get("acts") for turn in turns] == labels(4, 2, 0)


@pytest.mark.parametrize("model", ["calls", "midas"])
def test_vectors_alone_and_in_context(tagger, model):
    alone = tagger.vectors(["okay", "Okay", "no never"], model=model)
    assert np.array_equal(alone[0], alone[1])
    assert not np.allclose(alone[0], alone[2])
    thanks, refusal = (tagger.vectors_in_context(talk(each), model=model) for each in (2, 3))
    width = alone.shape[1]
    assert thanks.shape == (2, 2 * width)
    np.testing.assert_allclose(thanks[0, :width], refusal[0, :width], atol=1e-4)
    assert not np.allclose(thanks[0, width:], refusal[0, width:], atol=1e-2)


@pytest.mark.parametrize("backward", [False, True])
def test_torch_and_int8_agree(work, backward):
    int8, floats = OnnxBackend(work / "calls", 1), TorchBackend(work / "calls", "cpu")
    inputs = int8.encode([[3100], [2092], [2053, 2196]])[None], np.array([[0, 2, 1]]), backward
    assert np.corrcoef(int8.score(*inputs).flatten(), floats.score(*inputs).flatten())[0, 1] > 0.98
