"""Teachers: large cross-encoders that learn from the labelled rows and then label the pool."""

import random
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from midas_server.model.vocabulary import Floats, Ids
from midas_training import targets, trainer
from midas_training.examples import Example
from midas_training.pool import cut_off, fits, is_socialbot
from midas_training.sources import Sources
from midas_training.trainer import Ragged, moved


class Marked:
    """Token sequences, and the places in each where outputs are read."""

    def __init__(self, tokens: list[list[int]], marks: list[list[int]]) -> None:
        self.tokens, self.marks = Ragged(tokens), Ragged(marks)

    def read(self, states: Tensor, rows: Ids) -> Tensor:
        """The states `[rows, tokens, width]` at the rows' marks."""
        places = (self.marks.padded(rows) + np.arange(len(rows))[:, None] * states.shape[1])[self.marks.used(rows)]
        return states.flatten(0, 1)[torch.from_numpy(places).to(states.device, non_blocking=True)]


class Reader:
    """Spells text in a pretrained model's own tokens."""

    def __init__(self, base: str) -> None:
        tokenizer = AutoTokenizer.from_pretrained(base)
        self.start: int = tokenizer.cls_token_id
        self.end: int = tokenizer.sep_token_id
        encode = tokenizer.backend_tokenizer.encode
        self.word = cache(lambda word: encode(f" {word}", add_special_tokens=False).ids[:8] or [tokenizer.unk_token_id])
        self.text = cache(lambda text: [*[each for word in text.split() for each in self.word(word)][:120], self.end])

    def turns(self, examples: Sequence[Example]) -> Marked:
        """The prompt and the segments in one sequence, read at the separator after each segment."""
        tokens, marks = [], []
        for example in examples:
            sequence = [self.start, *self.text(example.prompt)]
            parts = [self.text(segment) for segment in example.segments]
            marks.append(list(accumulate(map(len, parts), initial=len(sequence) - 1))[1:])
            for part in parts:
                sequence += part
            tokens.append(sequence)
        return Marked(tokens, marks)


class Teacher(nn.Module):
    def __init__(self, base: str, outputs: int, prior: float) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained(base, add_pooling_layer=False, dtype=torch.float32)
        self.body.get_input_embeddings().requires_grad_(False)
        self.head = nn.Linear(self.body.config.hidden_size, outputs)
        nn.init.constant_(self.head.bias, prior)
        self.to(trainer.best_device())

    def forward(self, marked: Marked, rows: Ids) -> Tensor:
        ids = moved(marked.tokens.padded(rows, self.body.config.pad_token_id), self)
        # A ready four-dimensional mask spares the library a check that waits for the GPU.
        states = self.body(ids, moved(marked.tokens.used(rows), self)[:, None, None]).last_hidden_state
        logits: Tensor = self.head(marked.read(states, rows))
        return logits


def lessons(sources: Sources, rng: random.Random) -> list[Example]:
    """The labelled rows, some again with no prompt, and real turn ends against cut-off ones."""
    labelled = [row for row in sources.labelled if fits(row)]
    ended = [row for row in sources.dialogue if row.signals and fits(row) and row.source != "ami"]
    spoken = [row for row in ended if row.source == "mrda"]
    calls = [row for row in labelled if row.signals.get("finished")]
    count = len(labelled) // 16

    def sample() -> list[Example]:
        return rng.choices(ended, k=count) + rng.choices(spoken, k=count)

    # "yes", cut from "yes please", is a finished turn all the same.
    whole = {text for text, times in Counter(row.segments[-1] for row in calls).items() if times > 2}
    cut = (cut_off(row, rng) for row in sample() + rng.choices(calls, k=count // 2))
    unprompted = (row._replace(prompt="") for row in rng.sample(labelled, count // 3))
    again = [row for row in labelled if row.source == "human"]
    return [*labelled, *again, *unprompted, *sample(), *(row for row in cut if row and row.segments[-1] not in whole)]


def label_pool(sources: Sources, pool: list[Example], base: str, teachers: int, epochs: float) -> Floats:
    """Soft targets for the pool.

    Every teacher labels the socialbot turns, after a last stage on the annotators' own rows. That stage costs accuracy
    on other talk, so the rest is labelled before it, each turn by one teacher: the student does the averaging.
    """
    reader = Reader(base)
    unlabelled = reader.turns(pool)
    social = np.array([is_socialbot(row) for row in pool])
    total = np.zeros((len(unlabelled.marks.values), len(targets.COLUMNS)), np.float32)

    def label(teacher: nn.Module, rows: Ids, weight: float) -> None:
        places, chances = trainer.predict(
            teacher,
            lambda part: targets.probabilities(teacher(unlabelled, part)),
            rows,
            unlabelled.tokens.lengths,
            unlabelled.marks,
        )
        total[places] += weight * chances
        trainer.log.info("labelled %d turns", len(rows))

    for seed in range(teachers):
        torch.manual_seed(seed)
        rng = random.Random(seed)
        teacher, rows = Teacher(base, len(targets.COLUMNS), prior=-2.5), lessons(sources, rng)
        human = [row for row in rows if row.source == "human"]
        _teach(teacher, reader, rows, 160, epochs, 4e-5, seed)
        label(trainer.for_labelling(teacher), np.flatnonzero(~social)[seed::teachers], 1)
        _teach(teacher, reader, human + rng.sample(rows, min(len(rows), len(human) // 2)), 32, epochs / 2, 1e-5, seed)
        label(trainer.for_labelling(teacher), np.flatnonzero(social), 1 / teachers)
    inner = np.ones(len(total), bool)
    inner[unlabelled.marks.lengths.cumsum() - 1] = False
    total[inner, targets.SIGNALS] = np.nan
    return total


def _teach(
    teacher: Teacher, reader: Reader, rows: list[Example], size: int, epochs: float, rate: float, seed: int
) -> None:
    marked, wanted = reader.turns(rows), targets.known(rows)

    def loss_of(batch: Ids) -> Tensor:
        return targets.loss(teacher(marked, batch), moved(wanted[marked.marks.places(batch)], teacher))

    plan = trainer.batches(np.arange(len(rows)), marked.tokens.lengths, size, epochs, seed, mixing=4)
    trainer.optimise(teacher, loss_of, plan, rate, f"teacher {seed}")
