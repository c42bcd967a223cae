"""The vocabulary of midas-dialog: the MIDAS scheme, results, errors and the session protocol."""

from midas.errors import InvalidInputError, MidasError, ModelError
from midas.hypotheses import Hypothesis, Words
from midas.mappings import FROM_SWBD_DAMSL, TO_ISO_24617_2
from midas.results import Answer, Primary, ScoredAct, Segment, Signals, Turn
from midas.scheme import Act, Category
from midas.session import AsyncSession, Session

__all__ = [
    "FROM_SWBD_DAMSL",
    "TO_ISO_24617_2",
    "Act",
    "Answer",
    "AsyncSession",
    "Category",
    "Hypothesis",
    "InvalidInputError",
    "MidasError",
    "ModelError",
    "Primary",
    "ScoredAct",
    "Segment",
    "Session",
    "Signals",
    "Turn",
    "Words",
]
