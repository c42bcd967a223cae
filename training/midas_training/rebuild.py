"""The recipe of the shipped model, as stages that keep their results in a work folder, so that a run resumes."""

import gc
import pickle
import random
import shutil
from collections.abc import Callable, Sized
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel

from midas import Act
from midas_server.model.context import BOT, USER
from midas_server.model.manifest import SEGMENTER, TOKENIZER, Manifest, PromptContext, Shape, Thresholds
from midas_server.model.network import Classifier
from midas_server.model.vocabulary import Floats, Vocabulary
from midas_training import corpora, pool, segmenter, sources, starting_point, student, targets, teacher, trainer
from midas_training.examples import Example

T = TypeVar("T")


class Recipe(BaseModel, frozen=True):
    teacher: str = "FacebookAI/roberta-large"
    teachers: int = 2
    """With none, the small models learn from the labels and the punctuation alone."""
    teacher_epochs: float = 2
    base: str = "sentence-transformers/all-MiniLM-L6-v2"
    pool: int = 1_700_000
    encoder: Shape = Shape(layers=4, width=256, heads=4, feedforward=768, positions=64)
    epochs: float = 8
    batch: int = 2048
    rate: float = 1e-3
    replay: int = 300_000
    """Pool turns beside the labelled ones in the last stage, which trains the context layers alone."""
    last_epochs: float = 2
    segmenter: Shape = Shape(layers=4, width=192, heads=3, feedforward=512, positions=384)
    segmenter_text: float = 1
    segmenter_teacher_epochs: float = 0.4
    segmenter_epochs: float = 10
    noisy_runs: int = 2
    """Further runs of the segmenter, with words swapped. Their weights and the first run's are averaged."""
    noisy_replay: int = 420_000


#: For a CPU: no teachers, and short training.
QUICK = Recipe(teachers=0, epochs=2, batch=64, rate=4e-4, segmenter_text=0.12, segmenter_epochs=1, noisy_runs=0)


class Rebuild:
    def __init__(self, data: Path, work: Path, recipe: Recipe) -> None:
        self.data, self.work, self.recipe = data, work, recipe
        work.mkdir(parents=True, exist_ok=True)

    def _file(self, name: str, write: Callable[[Path], object]) -> Path:
        path = self.work / name
        if not path.exists():
            trainer.log.info("making %s", name)
            write(partial := path.with_name(f"partial-{name}"))
            partial.replace(path)
        return path

    def _kept(self, name: str, make: Callable[[], T]) -> T:
        path = self._file(f"{name}.pickle", lambda path: path.write_bytes(pickle.dumps(make())))
        kept: T = pickle.loads(path.read_bytes())
        gc.freeze()  # millions of lasting tuples would slow every later collection
        return kept

    def _trained(self, name: str, module: nn.Module, train: Callable[[], object], dropout: float = 0.03) -> None:
        """The default `dropout` is for soft targets on much text, which leave little to overfit."""

        def write(path: Path) -> None:
            torch.manual_seed(0)
            module.to(trainer.best_device())
            for part in module.modules():
                if isinstance(part, nn.Dropout):
                    part.p = dropout
            train()
            save_file(module.state_dict(), path)

        module.load_state_dict(load_file(self._file(f"{name}.safetensors", write)))
        module.cpu().eval()

    @cached_property
    def sources(self) -> sources.Sources:
        return self._kept("sources", lambda: sources.gather(self.data))

    @cached_property
    def tokenizer(self) -> Path:
        def write(path: Path) -> None:
            rows = self.sources.labelled * 10 + self.sources.dialogue
            starting_point.write_tokenizer(self.recipe.base, (text for row in rows for text in row.segments), path)

        return self._file(TOKENIZER, write)

    @cached_property
    def pool(self) -> list[Example]:
        if not self.recipe.teachers:
            return teacher.lessons(self.sources, random.Random(0))
        return self._kept("pool", lambda: pool.build(self.sources, self.recipe.pool, random.Random(0)))

    def soft_targets(self) -> Floats:
        recipe = self.recipe
        if not recipe.teachers:
            return targets.known(self.pool)
        return self._kept(
            "targets",
            lambda: teacher.label_pool(self.sources, self.pool, recipe.teacher, recipe.teachers, recipe.teacher_epochs),
        )

    @cached_property
    def windows(self) -> list[segmenter.Window]:
        return segmenter.windows(self.sources, self.recipe.segmenter_text, random.Random(0))

    def soft_boundaries(self) -> Floats:
        recipe = self.recipe
        if not recipe.teachers:
            return segmenter.known(self.windows)
        return self._kept(
            "boundaries", lambda: segmenter.soften(self.windows, recipe.teacher, recipe.segmenter_teacher_epochs)
        )

    def manifest(self, vocabulary: int) -> Manifest:
        shape = self.recipe.encoder
        return Manifest(
            name="midas",
            labels=list(Act),
            speakers=[BOT, USER],
            context=PromptContext(),
            signals=True,
            thresholds=Thresholds(boundary=-0.3),  # F1 is best a little under even odds
            vocabulary=vocabulary,
            encoder=shape,
            context_layers=shape.model_copy(update={"layers": 2, "feedforward": 512, "positions": pool.SEGMENTS + 1}),
            sources=["MIDAS human-labelled rows", "model-written and model-labelled rows", "circa", *corpora.SHIPPABLE],
        )

    def untrained(self) -> Classifier:
        encoder = starting_point.pretrained(self.recipe.base, self.tokenizer, self.recipe.encoder)
        network = Classifier(self.manifest(encoder.tokens.num_embeddings))
        network.encoder = encoder
        return network

    def classifier(self) -> Classifier:
        recipe, network = self.recipe, self.untrained()

        def train() -> None:
            turns = self.turns(self.pool)
            meanings = _meanings(recipe.base, turns.texts) if recipe.teachers else None
            wanted = self.soft_targets()
            student.teach(
                network, turns, wanted, epochs=recipe.epochs, size=recipe.batch, rate=recipe.rate, meanings=meanings
            )

        self._trained("classifier", network, train)
        return network

    def sharpened(self) -> Classifier:
        """The classifier after a last stage on the labels themselves, which teachers blur where rows are few."""
        recipe, network = self.recipe, self.classifier()

        def train() -> None:
            rng = random.Random(0)
            labelled = teacher.lessons(self.sources, rng)
            labelled += [row for row in labelled if "ending" in row.signals and "finished" in row.signals] * 2
            labelled += [row for row in labelled if row.source == "human"] * 2
            labelled = [(rng.random() < 0.3 and pool.run_together(row, rng)) or row for row in labelled]
            replayed, soft = _sample(self.pool, lambda row: row.segments, self.soft_targets(), recipe.replay, rng)
            turns = self.turns(labelled + replayed)
            student.fix_encoder(network.encoder, turns)
            wanted = np.concatenate([targets.known(labelled), soft])
            student.teach(network, turns, wanted, epochs=recipe.last_epochs, size=512, rate=6e-4)

        if recipe.teachers:
            self._trained("sharpened", network, train, dropout=0.1)
        return network

    def boundaries(self) -> segmenter.Boundaries:
        recipe = self.recipe
        network = segmenter.Boundaries(starting_point.pretrained(recipe.base, self.tokenizer, recipe.segmenter))

        def train() -> None:
            inputs = segmenter.for_student(self.windows, Vocabulary(self.tokenizer))
            wanted = segmenter.blended(self.soft_boundaries(), segmenter.known(self.windows))
            segmenter.teach(
                network, inputs, wanted, epochs=recipe.segmenter_epochs, size=recipe.batch, rate=recipe.rate
            )

        self._trained("segmenter", network, train)
        return network

    def noisy_run(self, seed: int) -> segmenter.Boundaries:
        """The segmenter after a run with words swapped, on the best-marked turns and the teacher's view of others."""
        recipe, network = self.recipe, self.boundaries()

        def train() -> None:
            rng = random.Random(seed)
            marked = segmenter.best_marked(self.sources, rng)
            replayed, soft = _sample(
                self.windows, lambda row: row.ends, self.soft_boundaries(), recipe.noisy_replay, rng
            )
            inputs = segmenter.for_student(marked + replayed, Vocabulary(self.tokenizer))
            segmenter.swap_rare_words(inputs, network.encoder, seed)
            wanted = np.concatenate([segmenter.known(marked), soft])
            segmenter.teach(network, inputs, wanted, epochs=1, size=256, rate=recipe.rate)

        self._trained(f"segmenter-{seed}", network, train, dropout=0.1)
        return network

    def write(self, folder: Path) -> None:
        from midas_training.export import write_classifier
        from midas_training.export_segmenter import write_segmenter

        network = self.sharpened()
        boundaries = trainer.averaged([self.boundaries(), *map(self.noisy_run, range(self.recipe.noisy_runs))])
        rows = [row for row in self.sources.development if pool.fits(row)]
        student.calibrate(network, typical := self.turns(rows), targets.known(rows))
        manifest = self.manifest(network.encoder.tokens.num_embeddings)
        write_classifier(network, manifest, folder, lambda floats: student.predict(floats, typical))
        write_segmenter(boundaries.encoder, boundaries.head, folder / SEGMENTER)
        shutil.copy(self.tokenizer, folder / TOKENIZER)

    def turns(self, examples: list[Example]) -> student.Turns:
        return student.Turns(examples, Vocabulary(self.tokenizer), self.recipe.encoder.positions)


def _sample(
    rows: list[T], parts: Callable[[T], Sized], wanted: Floats, count: int, rng: random.Random
) -> tuple[list[T], Floats]:
    """Up to `count` rows, with their share of `wanted`, which has an entry for each of the rows' `parts`."""
    chosen = np.array(rng.sample(range(len(rows)), min(count, len(rows))))
    return [rows[at] for at in chosen], wanted[trainer.Ragged(range(len(parts(row))) for row in rows).places(chosen)]


def _meanings(base: str, texts: list[str]) -> Tensor:
    """The base model's own sentence vectors."""
    reader, model = teacher.Reader(base), AutoModel.from_pretrained(base).to(trainer.best_device())
    tokens = trainer.Ragged([reader.start, *reader.text(text)] for text in texts)

    def vectors(rows: np.ndarray) -> Tensor:
        used = trainer.moved(tokens.used(rows), model)
        states: Tensor = model(trainer.moved(tokens.padded(rows), model), used[:, None, None]).last_hidden_state
        return (states * used[..., None]).sum(1)

    return trainer.vectors(model, vectors, tokens).half()
