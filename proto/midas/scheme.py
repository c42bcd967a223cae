"""The MIDAS scheme (Yu and Yu, 2021): its acts, their two trees, the exclusions and the priority order."""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto


class Category(StrEnum):
    """An inner node of the semantic or the functional tree."""

    SEMANTIC_REQUEST = auto()
    INITIATIVE = auto()
    QUESTION = auto()
    OPEN_ENDED_QUESTION = auto()
    COMMAND = auto()
    RESPONSIVE = auto()
    ANSWER = auto()
    OPINION = auto()
    ADDITIONAL_OPINION = auto()
    STATEMENT = auto()
    FUNCTIONAL_REQUEST = auto()
    SOCIAL_CONVENTION = auto()
    INCOMPLETE = auto()
    OTHER = auto()

    @property
    def acts(self) -> tuple["Act", ...]:
        """Every act under this node."""
        return tuple(act for act in Act if self in act.path)

    def score(self, scores: Mapping[str, float]) -> float:
        """The chance that one of this node's acts holds: their sum, as they seldom occur together, at most 1."""
        return min(1.0, sum(scores[act] for act in self.acts))


class Act(StrEnum):
    """A dialog act. Members equal their names as strings."""

    FACTUAL_QUESTION = auto()
    OPINION_QUESTION = auto()
    YES_NO_QUESTION = auto()
    TASK_COMMAND = auto()
    INVALID_COMMAND = auto()
    POSITIVE_ANSWER = auto()
    NEGATIVE_ANSWER = auto()
    OTHER_ANSWER = auto()
    COMPLAINT = auto()
    APPRECIATION = auto()
    GENERAL_OPINION = auto()
    COMMENT = auto()
    STATEMENT_NON_OPINION = auto()
    CLOSING = auto()
    OPENING = auto()
    THANKS = auto()
    APOLOGY = auto()
    APOLOGY_RESPONSE = auto()
    HOLD = auto()
    BACK_CHANNELING = auto()
    ABANDON = auto()
    NONSENSE = auto()
    OTHER = auto()

    @property
    def path(self) -> tuple[Category, ...]:
        """The nodes above this act, root first."""
        return _PATHS[self]

    @property
    def category(self) -> Category:
        """Question, command, answer, opinion, statement, social convention, incomplete or other."""
        return self.path[:3][-1]


_A, _C = Act, Category
_INITIATIVE = (_C.SEMANTIC_REQUEST, _C.INITIATIVE)
_RESPONSIVE = (_C.SEMANTIC_REQUEST, _C.RESPONSIVE)
_LEAVES: dict[tuple[Category, ...], tuple[Act, ...]] = {
    (*_INITIATIVE, _C.QUESTION, _C.OPEN_ENDED_QUESTION): (_A.FACTUAL_QUESTION, _A.OPINION_QUESTION),
    (*_INITIATIVE, _C.QUESTION): (_A.YES_NO_QUESTION,),
    (*_INITIATIVE, _C.COMMAND): (_A.TASK_COMMAND, _A.INVALID_COMMAND),
    (*_RESPONSIVE, _C.ANSWER): (_A.POSITIVE_ANSWER, _A.NEGATIVE_ANSWER, _A.OTHER_ANSWER),
    (*_RESPONSIVE, _C.OPINION, _C.ADDITIONAL_OPINION): (_A.COMPLAINT, _A.APPRECIATION, _A.GENERAL_OPINION),
    (*_RESPONSIVE, _C.OPINION): (_A.COMMENT,),
    (*_RESPONSIVE, _C.STATEMENT): (_A.STATEMENT_NON_OPINION,),
    (_C.FUNCTIONAL_REQUEST, _C.SOCIAL_CONVENTION): (
        *(_A.CLOSING, _A.OPENING, _A.THANKS, _A.APOLOGY),
        *(_A.APOLOGY_RESPONSE, _A.HOLD, _A.BACK_CHANNELING),
    ),
    (_C.FUNCTIONAL_REQUEST, _C.INCOMPLETE): (_A.ABANDON, _A.NONSENSE),
    (_C.FUNCTIONAL_REQUEST, _C.OTHER): (_A.OTHER,),
}
_PATHS = {act: path for path, acts in _LEAVES.items() for act in acts}

#: The categories that the paper ranks, most urgent first. Functional acts follow, in the order of `Act`.
PRIORITY = (_C.QUESTION, _C.COMMAND, _C.ANSWER, _C.OPINION, _C.STATEMENT)
#: Pairs of categories that never share a segment.
EXCLUSIONS = ((_C.OPINION, _C.STATEMENT), (_C.QUESTION, _C.ANSWER))

_RANKS: dict[str, int] = {
    act: PRIORITY.index(act.category) if act.category in PRIORITY else len(PRIORITY) + index
    for index, act in enumerate(Act)
}
_EXCLUDED: frozenset[tuple[str, str]] = frozenset(
    pair for left, right in EXCLUSIONS for a in left.acts for b in right.acts for pair in ((a, b), (b, a))
)
_BY_NAME = {act.value: act for act in Act}


def compatible(first: str, second: str) -> bool:
    """Whether one segment may carry both acts."""
    return (first, second) not in _EXCLUDED


def priority(act: str, score: float) -> tuple[int, float]:
    """A sort key: by rank, then the higher score. Labels outside the scheme go by score alone."""
    return _RANKS.get(act, 0), -score


def labels(names: Iterable[str]) -> list[str]:
    """The names, each as an `Act` where it is one."""
    return [_BY_NAME.get(name, name) for name in names]
