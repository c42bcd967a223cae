"""The vocabulary of midas-dialog: the MIDAS scheme, results, errors and the session protocol."""

from midas.errors import (
    ClosedError,
    DeadlineError,
    InvalidInputError,
    LimitError,
    MidasError,
    ModelError,
    OverloadedError,
    SessionAbortedError,
    SessionExistsError,
    SessionNotFoundError,
    UnauthenticatedError,
    UnavailableError,
)
from midas.hypotheses import Hypothesis, Words
from midas.mappings import FROM_SWBD_DAMSL, TO_ISO_24617_2
from midas.results import (
    Answer,
    Description,
    ModelInfo,
    Primary,
    ScoredAct,
    Segment,
    SessionInfo,
    Signals,
    Turn,
    Utterance,
)
from midas.scheme import Act, Category
from midas.session import AsyncSession, Session

__all__ = [
    "FROM_SWBD_DAMSL",
    "TO_ISO_24617_2",
    "Act",
    "Answer",
    "AsyncSession",
    "Category",
    "ClosedError",
    "DeadlineError",
    "Description",
    "Hypothesis",
    "InvalidInputError",
    "LimitError",
    "MidasError",
    "ModelError",
    "ModelInfo",
    "OverloadedError",
    "Primary",
    "ScoredAct",
    "Segment",
    "Session",
    "SessionAbortedError",
    "SessionExistsError",
    "SessionInfo",
    "SessionNotFoundError",
    "Signals",
    "Turn",
    "UnauthenticatedError",
    "UnavailableError",
    "Utterance",
    "Words",
]
