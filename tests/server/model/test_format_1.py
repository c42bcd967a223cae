"""Users hold model folders of format 1, so every later release must read them, and to the same effect.

The folders in `format_1/` are tiny, with random weights. Never write them, or their `expected.json`, again.
"""

import json
from pathlib import Path

import pytest

from midas_server import Tagger

FOLDERS = Path(__file__).parent / "format_1"
PROMPT, REPLY = "Shall I book it?", "yes okay how much is it no thanks"


def readings(tagger):
    """The segments and scores of one reply, live and in a whole conversation."""
    live = tagger.tag_turn("call", REPLY, bot=PROMPT, all_scores=True)
    turns = [{"speaker": "bot", "text": PROMPT}, {"speaker": "user", "text": REPLY}, {"speaker": "bot", "text": "No."}]
    whole = tagger.tag([turns], all_scores=True)[0][1]
    found = {
        f"{way}: {each.text}": each.scores for way, turn in [("live", live), ("whole", whole)] for each in turn.segments
    }
    if signals := live.signals:
        found["signals"] = {"finished": signals.finished, "ending": signals.ending, **signals.answer_scores}
    return found


@pytest.mark.parametrize("back_end", ["onnx", "torch"])
@pytest.mark.parametrize("name", ["adapted", "custom"])
def test_a_folder_of_format_1_gives_what_it_gave_when_written(name, back_end, monkeypatch):
    if back_end == "torch":  # as a GPU and `fit --from` read the weights
        from midas_server.model.torch_backend import TorchBackend

        monkeypatch.setattr("midas_server.model.backends.OnnxBackend", lambda folder, _: TorchBackend(folder, "cpu"))
    expected = json.loads((FOLDERS / "expected.json").read_text())[name]
    with Tagger(FOLDERS / name, "cpu") as tagger:
        found = readings(tagger)
    assert found == {key: pytest.approx(scores, abs=0.04) for key, scores in expected.items()}
