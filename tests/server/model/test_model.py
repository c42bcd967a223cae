import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas import Act, ModelError
from midas.hypotheses import hypotheses, weighed
from midas_server.model import backends
from midas_server.model.context import BOT, Said
from midas_server.model.manifest import SHIPPED
from midas_server.model.model import Job, Model

DOG = "Do you have a dog?"
PROMPTS = [DOG, "I went to the lake last week.", "Shall I book it? It's refundable.", "What book do you like?", ""]
REPLIES = [
    *("yeah", "no thanks", "uh huh", "let me think", "goodbye", "that's really cool", "i don't know", "can we"),
    *("yeah how much is it", "sorry", "no let's talk about cats do you have one", "turn up the volume", "👍 你好"),
    "i haven't read a book in a while do you have recommendations in the sci fi",
]
LONG = " ".join(["well i went to the shop what did you do"] * 100)
NO_CUDA = backends._why_no_cuda()


def job(model, words, bot=DOG, **fields):
    return Job(tuple(weighed(hypotheses(words))), model.context([Said(BOT, bot)]), all_scores=True, **fields)


def tag(model, words, bot=DOG, **fields):
    return model.tag([job(model, words, bot, **fields)])[0]


def assert_same(first, second, tolerance):
    """The same spans, and scores so close that only near-ties can give other acts."""
    assert [(each.start, each.end) for each in first.segments] == [(each.start, each.end) for each in second.segments]
    for one, other in zip(first.segments, second.segments, strict=True):
        assert one.scores == pytest.approx(other.scores, abs=tolerance)
    assert first.signals.answer_scores == pytest.approx(second.signals.answer_scores, abs=tolerance)


def test_context_decides_what_yeah_is(model):
    assert tag(model, "yeah").acts == ["positive_answer"]
    assert tag(model, "yeah", "I learned that octopuses have three hearts.").acts == ["back_channeling"]


def test_a_question_comes_first(model):
    turn = tag(model, REPLIES[-1], "What book do you like?")
    assert [each.text for each in turn.segments] == [REPLIES[-1][:32], "do you have recommendations in the sci fi"]
    assert turn.primary.act.category == "question"
    assert list(turn.segments[0].scores) == list(Act)


@pytest.mark.parametrize("words", ["", " \t\n", "...", [], [("", 0.9), ("yes", 0.1)]])
def test_no_words_are_silence(model, words):
    turn = tag(model, words)
    assert (turn.segments, turn.acts, turn.signals) == ([], [], None)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(), st.text())
def test_any_text_keeps_its_offsets_and_every_word(model, odd, bot):
    turn = tag(model, text := f"👨‍👩‍👧 да? {odd} 你好 yes", bot)
    assert turn.text == text
    assert all(text[each.start : each.end] == each.text and each.acts for each in turn.segments)
    assert " ".join(each.text for each in turn.segments).split() == text.split()


@pytest.mark.parametrize("text", [LONG, "the " * 1000, "Why? " * 1000, "x" * 10_000, "a-" * 2000], ids=range(5))
def test_a_long_turn_is_tagged_whole(model, text):
    turn = tag(model, text)
    assert " ".join(each.text for each in turn.segments) == text.strip()
    assert all(each.acts for each in turn.segments)
    assert turn.signals


def test_the_end_of_a_long_turn_is_read(model):
    assert tag(model, LONG + "? Thank you!").segments[-1].acts[0].act == "thanks"


def test_given_segments_stand(model):
    segments = ("yes i do what about", "", " you", LONG)
    turn = tag(model, " ".join(segments), segments=segments)
    assert tuple(each.text for each in turn.segments) == segments
    assert tag(model, " ", segments=("", "")).segments == []


def test_giving_the_segmenters_own_segments_changes_nothing(model):
    found = tag(model, REPLIES[-1])
    assert tag(model, REPLIES[-1], segments=tuple(each.text for each in found.segments)) == found


def test_alternatives_are_weighed_by_confidence(model):
    yes, no = (tag(model, word).segments[0].scores for word in ("yes", "no"))
    turn = tag(model, [("no", 0.2), ("yes", 0.6)])
    assert (turn.text, turn.signals.answer) == ("yes", "unsure")
    assert turn.segments[0].scores == pytest.approx({act: 0.75 * yes[act] + 0.25 * no[act] for act in Act}, abs=1e-3)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from([*REPLIES, ""]), st.floats(0, 1)), min_size=2, max_size=4))
def test_the_best_alternative_gives_the_segments(model, nbest):
    turn = tag(model, nbest)
    assert [each.text for each in turn.segments] == [each.text for each in tag(model, turn.text).segments]
    assert all(0 <= score <= 1.0001 for each in turn.segments for score in each.scores.values())


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.tuples(st.sampled_from([*REPLIES, "Why? " * 70]), st.sampled_from(PROMPTS)), max_size=12))
def test_a_turn_gets_the_same_result_alone_or_in_any_batch(model, pairs):
    together = model.tag([job(model, *pair, scope=object()) for pair in pairs])
    for pair, turn in zip(pairs, together, strict=True):
        alone = tag(model, *pair, scope=object())
        assert_same(turn, alone, 0.02)
        assert turn.acts == alone.acts


@pytest.mark.parametrize(
    "spellings",
    [
        ("i dont know", "I don't know.", "I DON’T KNOW"),
        ("uh huh", "Uh-huh.", "uh-huh"),
        ("i have a dog do you have one", "I have a dog. Do you have one?"),
    ],
)
def test_cased_punctuated_and_bare_give_the_same_acts(model, spellings):
    found = [tag(model, text, bot).acts for text in spellings for bot in (DOG, "do you have a dog")]
    assert all(acts == found[0] for acts in found)


def test_no_text_is_encoded_twice_within_a_scope(model, monkeypatch):
    encode, encoded = model.encode, []
    monkeypatch.setattr(model, "encode", lambda texts: encoded.extend(texts) or encode(texts))
    model.prepare([("one", job(model, "").context)])
    assert encoded == ["do you have a dog"]
    for words in ("Yes!", "Yes! Why?", ["yes", "Yes."], "Yes! Why?"):
        tag(model, words, scope="one")
    assert encoded[1:] == ["yes", "why"]
    tag(model, "yes", scope="two")
    assert encoded[3:] == ["do you have a dog", "yes"]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "copy")


@pytest.mark.parametrize("name", ["manifest.json", "tokenizer.json", "encoder.onnx", "scorer.onnx", "segmenter/*.bin"])
def test_a_damaged_or_missing_file_is_a_clear_error(folder, name):
    [path] = folder.glob(name)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ModelError, match="copy"):
        Model(folder, "cpu")
    path.unlink()
    with pytest.raises(ModelError, match="copy"):
        Model(folder, "cpu")


@pytest.mark.parametrize(("change", "cause"), [({"format": 99}, "format 99.*upgrade"), ({"labels": []}, "labels")])
def test_a_manifest_that_cant_be_served_is_a_clear_error(folder, change, cause):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ModelError, match=cause):
        Model(folder, "cpu")


@pytest.mark.skipif(not NO_CUDA, reason="there is a GPU")
def test_cuda_without_a_gpu_is_a_clear_error():
    with pytest.raises(ModelError, match=r"can't use device cuda: .+; or use device cpu"):
        Model(device="cuda")
    assert Model(device="auto").backend.device == "cpu"


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(bool(NO_CUDA), reason=str(NO_CUDA)))]
)
def test_torch_gives_the_same_acts_as_onnx(model, device):
    from midas_server.model.torch_backend import TorchBackend

    through_torch = Model(device="cpu")
    through_torch.backend = TorchBackend(SHIPPED, device)
    jobs = [job(model, reply, bot) for reply in REPLIES for bot in PROMPTS]
    agreed = 0
    for one, other in zip(model.tag(jobs), through_torch.tag(jobs), strict=True):
        assert_same(one, other, 0.15)
        agreed += set(one.acts) == set(other.acts)
    assert agreed >= 0.9 * len(jobs)
