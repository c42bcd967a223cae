"""Cross-validation in miniature."""

from midas_server.model.manifest import Shape
from midas_training import student
from midas_training.examples import FOLDS, Example
from midas_training.rebuild import Recipe
from research import cross_validation
from tests.training import miniature


def test_each_row_is_scored_once_by_a_model_that_never_learnt_it(tmp_path, monkeypatch):
    human = [Example("human", "do you like dogs", (f"yes {number}",), (("positive_answer",),)) for number in range(12)]
    made = [Example("socialbot", "do you like cats", ("no",), (("negative_answer",),)), human[0]]
    shape = Shape(layers=1, width=32, heads=2, feedforward=48, positions=64)
    lessons, teach = [], student.teach

    def watched(network, turns, *rest, **options):
        lessons.append({*turns.texts})
        teach(network, turns, *rest, **options)

    monkeypatch.setattr(student, "teach", watched)
    folds = cross_validation.out_of_fold(human, made, Recipe(base=miniature.write_bert(tmp_path), encoder=shape))
    texts = {row.segments[0] for row in human}
    assert sorted(row.text for fold in folds for row in fold) == sorted(texts)
    assert len(folds) == FOLDS
    assert not lessons[0] & texts
    for fold, learnt in zip(folds, lessons[1:], strict=True):
        assert texts - learnt == {row.text for row in fold}
