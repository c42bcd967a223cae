"""Where written dialogue's punctuation puts segment boundaries."""

import re
from collections import Counter
from collections.abc import Container, Iterable

from midas_server.model.words import normalise, sentences

_CLAUSE = re.compile(r"(?<=,)\s+")


def standalone_phrases(texts: Iterable[str]) -> frozenset[str]:
    """Short phrases that people often say as a whole sentence ("yeah", "thank you", but not "well")."""
    alone: Counter[str] = Counter()
    leading: Counter[str] = Counter()
    for text in texts:
        for sentence in sentences(text):
            first, *rest = _CLAUSE.split(sentence, maxsplit=1)
            if first.count(" ") < 4:
                (leading if rest else alone)[normalise(first)] += 1
    return frozenset(phrase for phrase, count in alone.items() if phrase and count >= max(15, leading[phrase] / 6))


def split(text: str, standalone: Container[str] = ()) -> list[str]:
    """Cut at sentence ends, and at a comma after a leading phrase that can stand alone."""
    pieces = []
    for sentence in sentences(text):
        clauses = _CLAUSE.split(sentence)
        # One word after the comma is mostly a name or a "please": "thanks, Sam" is one act.
        while len(clauses) > 1 and normalise(clauses[0]) in standalone and " " in " ".join(clauses[1:]):
            pieces.append(clauses.pop(0))
        pieces.append(" ".join(clauses))
    return [piece for piece in pieces if normalise(piece)]
