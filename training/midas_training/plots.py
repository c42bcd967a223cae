"""Pictures of an evaluation."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from midas_training import evaluation, measures
from midas_training.evaluation import Row

#: More would be unreadable, so rarer labels are left out.
_LABELS = 50


def confusions(rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    """For each true label: itself if it was predicted, else the best wrong prediction, else the best one."""
    for row in rows:
        ranked = sorted(row.predicted, key=lambda label: (label in row.true, -row.scores[label]))
        yield from ((label, label if label in ranked else ranked[0]) for label in row.true if ranked)


def confusion(rows: Sequence[Row], order: Sequence[str]) -> Figure:
    pairs = Counter(confusions(rows))
    common = [label for label, _ in Counter(label for pair in pairs.elements() for label in pair).most_common(_LABELS)]
    labels = [label for label in dict.fromkeys([*order, *common]) if label in common]
    counts = np.array([[pairs[true, predicted] for predicted in labels] for true in labels])
    shares = counts / counts.sum(1, keepdims=True).clip(1)

    side = 3.5 + 0.3 * len(labels)
    figure = Figure((side + 1, side), dpi=110, layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the true label", shrink=0.6)
    for true, predicted in np.argwhere(counts):
        colour = "white" if shares[true, predicted] > 0.55 else "black"
        axes.text(predicted, true, counts[true, predicted], ha="center", va="center", size=7, color=colour)
    names = [label[:32] for label in labels]
    axes.set_xticks(range(len(names)), names, rotation=50, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true", title=f"Confusions in {len(rows):,} segments")
    return figure


def reliability(rows: Sequence[Row]) -> Figure:
    figure = Figure((9, 5.6), dpi=110, layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, height_ratios=(4, 1))
    for (curve, sizes), (name, bins) in zip(grid.T, evaluation.reliability(rows).items(), strict=True):
        scores, right, counts = zip(*bins, strict=True)
        title = f"{name.replace('_', ' ').capitalize()}: calibration error {measures.calibration_error(bins):.3f}"
        curve.plot([0, 1], [0, 1], "--", color="grey", label="calibrated")
        curve.plot(scores, right, "o-", label="model", clip_on=False)
        curve.set(xlim=(0, 1), ylim=(0, 1), ylabel="share that are right", title=title)
        curve.legend(loc="upper left")
        sizes.bar(np.floor(np.array(scores) * 10).clip(max=9) / 10, counts, 0.1, align="edge", log=True, ec="white")
        sizes.set(xlabel="score", ylabel="scores", ylim=(0.7, None))
    return figure
