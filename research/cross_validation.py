"""Five-fold cross-validation on all human-labelled rows, of a small model with no teachers. See docs/training.md.

python -m research.cross_validation DATA
"""

import copy
import random
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import torch

from midas import Act
from midas_server.model import decode
from midas_server.model.manifest import Shape, Thresholds
from midas_training import evaluation, sources, starting_point, student, targets
from midas_training.cli import tables
from midas_training.examples import FOLDS, Example, all_human_rows
from midas_training.pool import is_socialbot
from midas_training.rebuild import Rebuild, Recipe

_RECIPE = Recipe(encoder=Shape(layers=3, width=384, heads=12, feedforward=1536, positions=64))


def out_of_fold(human: list[Example], made: list[Example], recipe: Recipe = _RECIPE) -> list[list[evaluation.Row]]:
    """Each fold's rows, scored by a model that learnt from `made` and then from the other folds."""
    torch.manual_seed(0)
    made = sources.without(made, human)
    with TemporaryDirectory() as work:
        stages, rng = Rebuild(Path(work), Path(work), recipe), random.Random(0)
        stages.tokenizer = Path(work) / "tokenizer.json"
        starting_point.write_tokenizer(recipe.base, (text for row in made for text in row.segments), stages.tokenizer)
        shared = stages.untrained()
        shared.encoder.tokens.requires_grad_(False)
        student.teach(shared, stages.turns(made), targets.known(made), epochs=2, size=48, rate=2e-4)
        folds, alike = [], [row for row in made if is_socialbot(row)]
        for fold in range(FOLDS):
            rows = [row for index, row in enumerate(human) if index % FOLDS != fold]
            rows += rng.choices(alike, k=len(rows))
            network, tested = copy.deepcopy(shared), human[fold::FOLDS]
            student.teach(network, stages.turns(rows), targets.known(rows), epochs=2, size=32, rate=1e-4)
            turns = stages.turns(tested)
            scores = student.predict(network, turns)[turns.segments.lengths.cumsum() - 1, targets.ACTS]
            folds.append([_row(*each) for each in zip(tested, scores.tolist(), strict=True)])
    return folds


def _row(example: Example, scores: list[float]) -> evaluation.Row:
    acts = tuple(each.act for each in decode.acts(scores, list(Act), Thresholds()))
    by_act: dict[str, float] = dict(zip(Act, scores, strict=True))
    return evaluation.Row(example.prompt, example.segments[-1], example.labels[-1], acts, by_act)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    """Print the F1 of each fold and of all. The last fold is the one that the scorecard reports on."""
    human = all_human_rows(data)
    folds = out_of_fold(human, sources.model_made(data))
    figures = {f"fold {number}": evaluation.f1(rows) for number, rows in enumerate(folds, 1)}
    tables.show({"acts": figures | {"all": evaluation.f1([row for rows in folds for row in rows])}}, False)


if __name__ == "__main__":
    main()
