"""Normalised words to token ids."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

PAD, NOTHING = 0, 1
#: Only so many pieces of one word are read, so that a pasted key or URL costs no more than a phrase.
WORD_PIECES = 8

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]


class Vocabulary:
    """A WordPiece vocabulary. Texts get no special tokens, which would be a third of a short segment's cost."""

    def __init__(self, path: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(path))
        self._whole: dict[str, int] = self._tokenizer.get_vocab()
        # Recognisers draw out a hesitation to any length: "uhh" and "ummm" are "uh" and "um".
        for sound in self._whole.keys() & {"uh", "um"}:
            self._whole |= {sound + sound[-1] * more: self._whole[sound] for more in range(1, 6)}

    def word(self, normal: str) -> list[int]:
        if (known := self._whole.get(normal)) is not None:
            return [known]
        pieces: list[int] = self._tokenizer.encode(normal, add_special_tokens=False).ids
        return pieces[:WORD_PIECES] or [NOTHING]

    def text(self, normal: str) -> list[int]:
        """At least one id: a text without words is the token `NOTHING`."""
        return [piece for word in normal.split() for piece in self.word(word)] or [NOTHING]


def padded(rows: Sequence[Sequence[int]]) -> Ids:
    """The rows as one array, filled up on the right with `PAD`."""
    if len(rows) == 1:
        return np.array(rows, np.int64)
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    used = np.arange(lengths.max()) < lengths[:, None]
    array = np.full(used.shape, PAD, np.int64)
    array[used] = np.fromiter(chain.from_iterable(rows), np.int64)
    return array
