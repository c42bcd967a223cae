"""The networks and training steps of the MIDAS paper, for `research.ablation`."""

import json
import lzma
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer, BertForMaskedLM

from midas import Act
from midas_server.model import decode
from midas_server.model.manifest import Thresholds
from midas_server.model.vocabulary import Ids
from midas_training import measures, trainer
from midas_training.teacher import Marked, Reader, Teacher
from midas_training.trainer import moved
from research.cells import TAGGER, TESTS, Cell

_ACTS = list(Act)
_BATCH, _TRANSFER_BATCH = 128, 256
_BERT_RATE, _LSTM_RATE = 7e-5, 1e-3
_MASKED = 0.15


class BiLSTM(nn.Module):
    """Two layers of 500 and a perceptron, on the base's frozen word embeddings."""

    def __init__(self, base: str) -> None:
        super().__init__()
        words = AutoModel.from_pretrained(base, dtype=torch.float32).get_input_embeddings().weight.detach()
        self.words = nn.Embedding.from_pretrained(words / words.std())
        self.lstm = nn.LSTM(words.shape[1], 500, 2, batch_first=True, dropout=0.3, bidirectional=True)
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(1000, 500), nn.ReLU(), nn.Linear(500, len(_ACTS)))
        self.to(trainer.best_device())

    def forward(self, marked: Marked, rows: Ids) -> Tensor:
        words, lengths = self.words(moved(marked.tokens.padded(rows), self)), marked.tokens.lengths[rows].tolist()
        with torch.autocast(words.device.type, enabled=False):  # cuDNN's would be fp16, with no loss scaling
            _, (last, _) = self.lstm(nn.utils.rnn.pack_padded_sequence(words, lengths, True, enforce_sorted=False))
        logits: Tensor = self.head(torch.cat([last[-2], last[-1]], 1))
        return logits


@cache
def _sets(path: Path) -> dict[str, list[Any]]:
    sets: dict[str, list[Any]] = json.loads(lzma.decompress(path.read_bytes()))
    return sets


def _inputs(reader: Reader, rows: Sequence[Any], context: Callable[[str], str] | None = str) -> Marked:
    """The bot's sentence, the previous segment and the segment, read at the start token."""
    texts = ([*(map(context, row[:2]) if context else ()), row[2]] for row in rows)
    tokens = [[reader.start, *(token for text in each for token in reader.text(text)[-48:])] for each in texts]
    return Marked(tokens, [[0]] * len(tokens))


def _train(network: nn.Module, inputs: Marked, rows: Sequence[Any], size: int, epochs: float, title: str) -> None:
    wanted = np.array([[act in row[3] for act in _ACTS] for row in rows], np.float32)

    def loss_of(batch: Ids) -> Tensor:
        logits = network(inputs, batch).float()
        return len(_ACTS) * functional.binary_cross_entropy_with_logits(logits, moved(wanted[batch], network))

    plan = trainer.batches(np.arange(len(rows)), inputs.tokens.lengths, size, epochs, seed=0)
    trainer.optimise(network, loss_of, plan, _LSTM_RATE if isinstance(network, BiLSTM) else _BERT_RATE, title)


def _predict(network: nn.Module, inputs: Marked) -> list[list[str]]:
    lengths = inputs.tokens.lengths
    places, scores = trainer.predict(
        network, lambda batch: network(inputs, batch).float().sigmoid(), np.arange(len(lengths)), lengths, inputs.marks
    )
    thresholds = Thresholds()
    return [[each.act for each in decode.acts(row, _ACTS, thresholds)] for row in scores[np.argsort(places)].tolist()]


def _language_model(base: str, inputs: Marked, mask: int) -> BertForMaskedLM:
    model, rng = BertForMaskedLM.from_pretrained(base, dtype=torch.float32), np.random.default_rng(0)
    nn.Module.to(model, trainer.best_device())

    def loss_of(batch: Ids) -> Tensor:
        ids, used = inputs.tokens.padded(batch), inputs.tokens.used(batch)
        draw = rng.random(ids.shape) / _MASKED
        chosen = used & (draw < 1)
        # As BERT was pretrained: of the chosen tokens, 80% are masked, 10% swapped and 10% kept.
        noisy = np.where(draw < 0.8, mask, rng.integers(model.config.vocab_size, size=ids.shape))
        seen = moved(np.where(chosen & (draw < 0.9), noisy, ids), model)
        states = model.bert(seen, moved(used, model)[:, None, None]).last_hidden_state
        logits = model.cls(states.flatten(0, 1)[moved(np.flatnonzero(chosen), model)])
        return functional.cross_entropy(logits.float(), moved(ids[chosen], model))

    lengths = inputs.tokens.lengths
    plan = trainer.batches(np.arange(len(lengths)), lengths, _TRANSFER_BATCH, 1, seed=0)
    trainer.optimise(model, loss_of, plan, _BERT_RATE, "lm")
    return model


def _write(path: Path, value: object) -> None:
    (partial := path.with_suffix(".partial")).write_text(json.dumps(value))
    partial.replace(path)


class Experiment(NamedTuple):
    rows: Path
    out: Path
    work: Path
    base: str
    epochs: float

    def _begin(self, transfer: str) -> tuple[dict[str, list[Any]], Reader, str]:
        """The rows, their reader and the model to start from."""
        torch.manual_seed(0)
        if torch.cuda.is_available():
            torch.set_num_threads(1)  # the processes share the cores
        return _sets(self.rows), Reader(self.base), str(self.work / transfer) if transfer else self.base

    def transfer(self, steps: str) -> None:
        """Take the last of the steps, and keep the model."""
        if (folder := self.work / steps).exists():
            return
        earlier, _, step = steps.rpartition("+")
        sets, reader, start = self._begin(earlier)
        inputs = _inputs(reader, sets[step])
        if step == "lm":
            body = _language_model(start, inputs, AutoTokenizer.from_pretrained(self.base).mask_token_id).bert
        else:
            _train(network := Teacher(start, len(_ACTS), prior=-2.5), inputs, sets[step], _TRANSFER_BATCH, 1, steps)
            body = network.body
        body.save_pretrained(partial := folder.with_name(f"partial-{steps}"))
        partial.replace(folder)

    def cell(self, cell: Cell) -> None:
        (kind, context, transfer), name = cell, cell.name
        sets, reader, start = self._begin(transfer)
        # The acts of context are kept in the order of these texts, so that the results hold no corpus text.
        texts = sorted({text for each in ("train", *TESTS) for row in sets[each] for text in row[:2] if text})
        acts_file, acts = self.out / "acts-of-context.json", {}
        if context in ("acts", "both"):
            named = (" , ".join(each).replace("_", " ") for each in json.loads(acts_file.read_text()))
            acts = dict(zip(texts, named, strict=True))
        spell: Callable[[str], str] | None = {
            "none": None,
            "text": str,
            "acts": lambda text: acts.get(text, ""),
            "both": lambda text: f"{text} : {acts[text]}" if text else "",
        }[context]
        network = Teacher(start, len(_ACTS), prior=-2.5) if kind == "bert" else BiLSTM(start)
        epochs = self.epochs * (1 if kind == "bert" else 2)  # it starts from nothing
        _train(network, _inputs(reader, sets["train"], spell), sets["train"], _BATCH, epochs, name)
        if cell == TAGGER:
            _write(acts_file, _predict(network, _inputs(reader, [("", "", text) for text in texts], None)))
        result: dict[str, object] = {"base": Path(self.base).name, "epochs": epochs}
        for test in TESTS:
            pairs = zip(sets[test], _predict(network, _inputs(reader, sets[test], spell)), strict=True)
            result[test] = measures.with_interval("f1", [measures.row_f1(row[3], each) for row, each in pairs])
        _write(self.out / f"{name}.json", result)
