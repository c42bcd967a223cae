"""BERT-base as MIDAS services run it, timed on classification alone. Its speed does not depend on its weights."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import ctranslate2
import numpy as np
import torch
from timing import median_seconds
from torch import nn
from transformers import AutoTokenizer

from midas.conversation import Utterance
from midas_server.model.backends import OnnxBackend
from midas_server.model.manifest import Manifest, Shape
from midas_server.model.model import Job, Model
from midas_server.model.network import Classifier, Encoder
from midas_server.model.words import sentences
from midas_training.examples import bare
from midas_training.export import write_classifier
from midas_training.export_segmenter import write_segmenter

BERT_BASE = Shape(layers=12, width=768, heads=12, feedforward=3072, positions=512)

Inputs = list[list[int]]


class Speed(NamedTuple):
    segment_ms: float
    """The median for one segment alone."""
    turns_per_second: float


class Sample(NamedTuple):
    turns: int
    inputs: Inputs
    """For each segment, the paper's input: the bot's last sentence, the previous segment and the segment."""


def sample(model: Model, conversations: Sequence[Sequence[Utterance]]) -> Sample:
    """Splitting and tokenising happen here, untimed, so the baselines get them free."""
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    turns, texts = 0, []
    for conversation in conversations:
        bot = ""
        for turn in conversation:
            if turn.speaker == "bot":
                bot = bare((sentences(turn.text) or [""])[-1])
                continue
            segments = [each.text for each in model.tag([Job(((turn.text, 1.0),), model.context([]))])[0].segments]
            texts += [
                f"{bot} [SEP] {before} [SEP] {each}" for before, each in zip(["", *segments], segments, strict=False)
            ]
            turns += 1
    return Sample(turns, tokenizer(texts, truncation=True, max_length=128).input_ids)


class Baselines:
    def __init__(self, like: Manifest, scratch: Path) -> None:
        torch.set_num_threads(1)
        manifest = like.model_copy(
            update={"encoder": BERT_BASE, "context_layers": BERT_BASE.model_copy(update={"layers": 1})}
        )
        network = Classifier(manifest).eval()
        ids = torch.randint(1, 1000, (2, 16))
        # The same export and session settings as our own model, so that it is at least as well tuned.
        write_classifier(
            network, manifest, scratch, lambda floats: floats.scorer(floats.encoder(ids)[None], ids[:1, :2] % 2)
        )
        write_segmenter(network.encoder, nn.Linear(BERT_BASE.width, 1), scratch / "ctranslate2")
        self._float: Encoder = network.encoder
        self._int8: dict[str, Callable[[Inputs], object]] = {
            "ONNX Runtime": OnnxBackend(scratch, threads=1).encode,
            "CTranslate2": ctranslate2.Encoder(
                str(scratch / "ctranslate2"), compute_type="int8", intra_threads=1
            ).forward_batch,
        }

    @torch.inference_mode()
    def paper(self, sample: Sample) -> Speed:
        """torch, fp32, padded to 128 tokens."""
        seconds = median_seconds(
            lambda ids: self._float(torch.tensor([ids + [0] * (128 - len(ids))])), sample.inputs[:15]
        )
        return Speed(seconds * 1e3, sample.turns / len(sample.inputs) / seconds)

    def int8(self, sample: Sample) -> dict[str, Speed]:
        """Unpadded: alone, and in batches of 16 sorted by length over the whole sample."""
        ordered, found = sorted(sample.inputs, key=len), {}
        for name, run in self._int8.items():
            single = median_seconds(run, ([ids] for ids in sample.inputs[:300]))
            start = time.perf_counter()
            for at in np.arange(0, len(ordered), 16):
                run(ordered[at : at + 16])
            found[name] = Speed(single * 1e3, sample.turns / (time.perf_counter() - start))
        return found
