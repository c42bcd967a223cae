"""Turns for a MIDAS model: segmented, and read after the bot's prompt for acts and signals."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np

from midas_server.model.context import act_windows, signal_window
from midas_server.model.job import Alternative, Classify, Job, Piece, Scored, given_pieces
from midas_server.model.manifest import Manifest
from midas_server.model.segmenter import Segmenter
from midas_server.model.words import Word, normalise, words


def alternatives(jobs: Sequence[Job], segmenter: Segmenter) -> list[list[Alternative]]:
    """Each job's alternatives that hold words. If the best has none, the turn is silence."""
    readings: list[list[Alternative]] = [[] for _ in jobs]
    unsplit: list[tuple[Hashable, str, list[Word]]] = []
    waiting: list[list[Piece]] = []
    for job, found in zip(jobs, readings, strict=True):
        if job.segments is not None:
            pieces = given_pieces(job.segments, normalise)
            if any(piece.normal for piece in pieces):
                found.append(Alternative(job, 1.0, pieces))
            continue
        for text, weight in job.alternatives:
            if spoken := words(text):
                unsplit.append(((segmenter, job.scope), text, spoken))
                waiting.append([])
                found.append(Alternative(job, weight, waiting[-1]))
            elif not found:
                break
    for pieces, (_, _, spoken), ends in zip(waiting, unsplit, segmenter.split(unsplit), strict=True):
        for start, end in pairwise([0, *ends]):
            normal = " ".join([word.normal for word in spoken[start:end]])
            pieces.append(Piece(spoken[start].start, spoken[end - 1].end, normal))
    return readings


def score(readings: list[Alternative], manifest: Manifest, classify: Classify) -> list[Scored]:
    texts: list[tuple[Hashable, str]] = []
    speakers: list[int] = []
    windows: list[list[int]] = []
    layouts: list[tuple[int, list[int], bool]] = []
    for job, _, pieces in readings:
        before = list(range(len(texts), len(texts) + len(job.context)))
        own = range(len(texts) + len(before), len(texts) + len(before) + len(pieces))
        texts += [(job.scope, said.text) for said in job.context] + [(job.scope, each.normal) for each in pieces]
        speakers += [manifest.speakers.index(said.speaker) for said in job.context]
        speakers += [manifest.speakers.index(job.speaker)] * len(pieces)
        room = manifest.context_layers.positions - len(before)
        parts = act_windows(own, room)
        layouts.append((len(before), list(map(len, parts)), len(parts) > 1))
        windows += [[*before, *part] for part in parts]
        if len(parts) > 1:
            windows.append([*before, *signal_window(own, room)])

    logits = classify(texts, speakers, windows)
    scores = 1 / (1 + np.exp(-logits[..., : len(manifest.labels)]))

    scored, row = [], 0
    for (_, weight, pieces), (skip, sizes, signals_apart) in zip(readings, layouts, strict=True):
        by_piece: list[list[float]] = []
        for size in sizes:
            by_piece += scores[row, skip + bool(by_piece) : skip + size].tolist()
            row += 1
        row += signals_apart
        signal_logits = logits[row - 1, len(windows[row - 1]) - 1, len(manifest.labels) :].tolist()
        scored.append(Scored(weight, pieces, by_piece, signal_logits))
    return scored
