"""The rows and columns of the ablation's table."""

from itertools import product
from typing import NamedTuple

TESTS = ("human", "other_bots")
CONTEXTS = ("none", "text", "acts", "both")
TRANSFERS = {"": "none", "lm": "language model", "swda": "SwDA", "lm+swda": "language model, SwDA"}


class Cell(NamedTuple):
    network: str
    context: str
    transfer: str = ""

    @property
    def name(self) -> str:
        return "-".join(filter(None, self))


#: Its predictions are the other cells' acts of context.
TAGGER = Cell("bert", "none")
CELLS = [
    Cell("bilstm", "text"),
    Cell("bilstm", "acts"),
    *(Cell("bert", context, transfer) for transfer, context in product(TRANSFERS, CONTEXTS)),
]
