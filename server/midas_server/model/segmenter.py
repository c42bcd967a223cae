"""Where a turn's segments end: one pass of a small encoder on CTranslate2, which cannot alter a word."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

from midas_server.model.cache import Cache
from midas_server.model.vocabulary import Vocabulary
from midas_server.model.words import ABBREVIATION, Word

HEAD = "head.npy"

#: Each window decides `STRIDE` words and reads `MARGIN` more on either side.
STRIDE, MARGIN = 32, 8
#: A longer run of words is cut where a boundary is likeliest.
LONGEST_SEGMENT = 48
#: What the recogniser's punctuation adds to a boundary's logit. A full stop may belong to "etc.", so it can lose.
_MARKS = {"?": 20.0, "!": 20.0, "？": 20.0, "！": 20.0, "。": 20.0, ".": 6.0, ";": 2.0, ",": 1.0}
_UNMARKED = -2.0


class Segmenter:
    def __init__(self, folder: Path, vocabulary: Vocabulary, cache: Cache, threshold: float, threads: int) -> None:
        import ctranslate2

        self._encoder = ctranslate2.Encoder(str(folder), compute_type="int8", intra_threads=threads)
        head = np.load(folder / HEAD)
        self._weight, self._bias = head[:-1], head[-1] - threshold
        self._vocabulary, self._cache = vocabulary, cache

    def split(self, turns: Sequence[tuple[Hashable, str, list[Word]]]) -> list[list[int]]:
        """For each `(cache scope, text, its words)`, the number of words up to the end of each segment."""
        # Windows are fixed from the turn's start, so a growing turn finds all but its last ones in the cache.
        windows = [
            (scope, tuple(word.normal for word in words[max(0, at - MARGIN) : at + STRIDE + MARGIN]))
            for scope, _, words in turns
            for at in range(0, len(words) - 1, STRIDE)
        ]
        found = iter(self._cache.get(windows, self._logits))
        ends = []
        for _, text, words in turns:
            logits: list[float] = []
            for at in range(0, len(words) - 1, STRIDE):
                logits += next(found)[min(at, MARGIN) :][:STRIDE]
            ends.append(_ends(_punctuated(logits[: len(words) - 1], text, words)) if words else [])
        return ends

    def _logits(self, windows: list[tuple[str, ...]]) -> list[list[float]]:
        """A logit for a boundary after each word, read at the word's last piece."""
        pieces = [[self._vocabulary.word(word) for word in window] for window in windows]
        ids = [list(chain.from_iterable(window)) for window in pieces]
        logits: list[list[float]] = [[] for _ in windows]
        for batch in _batches(ids):
            states = np.asarray(self._encoder.forward_batch([ids[index] for index in batch]).last_hidden_state)
            for index, row in zip(batch, (states @ self._weight + self._bias).tolist(), strict=True):
                logits[index] = [row[end - 1] for end in accumulate(map(len, pieces[index]))]
        return logits


def _batches(ids: list[list[int]]) -> list[list[int]]:
    """Indices in groups of like length and bounded size."""
    batches: list[list[int]] = []
    for index in sorted(range(len(ids)), key=lambda index: len(ids[index])):
        length = len(ids[index])
        if not batches or length > 1.5 * len(ids[batches[-1][0]]) + 2 or length * len(batches[-1]) > 512:
            batches.append([])
        batches[-1].append(index)
    return batches


def _punctuated(logits: list[float], text: str, words: list[Word]) -> list[float]:
    marks = [_mark(text[word.start : word.end].rstrip("\"'”’)]")) for word in words[:-1]]
    if not any(marks):
        return logits
    return [logit + (mark or _UNMARKED) for logit, mark in zip(logits, marks, strict=True)]


def _mark(word: str) -> float | None:
    mark = _MARKS.get(word[-1:])
    return None if mark and ABBREVIATION.fullmatch(word) else mark


def _ends(logits: list[float]) -> list[int]:
    ends, start = [], 0
    for end, logit in enumerate([*logits, 1.0], 1):
        if end - start > LONGEST_SEGMENT:
            start = 1 + max(range(start + LONGEST_SEGMENT // 4, end - 1), key=logits.__getitem__)
            ends.append(start)
        if logit > 0:
            ends.append(start := end)
    return ends
