"""Words of a transcript: one spelling for cased, punctuated and bare text, with the caller's offsets kept."""

import unicodedata
from typing import NamedTuple

import regex

_CHUNK = regex.compile(r"\S+")
_SILENT = regex.compile(r"['’‘`´ʼ\p{Mn}\p{Cf}]+")
_SEPARATOR = regex.compile(r"[\p{P}\p{Z}\p{Cc}\p{Cs}<>=+|~^]+")
# What those two do to each ASCII character: a table is several times faster.
_ASCII = [_SEPARATOR.sub(" ", _SILENT.sub("", chr(code))) or None for code in range(128)]
#: A full stop after an initial, a title or "a.m." ends no sentence. The "t" of "don't" is no initial.
ABBREVIATION = regex.compile(r"(?i:(?<![\w'’])(?:[a-hj-z]|mrs?|ms|dr|st|jr|vs|mt|prof))\.")
_SENTENCE_END = regex.compile(rf"""(?=\s)(?<=[.?!…。？！]["'”’)\]]{{0,3}})(?<!{ABBREVIATION.pattern})\s+|\n\s*""")


class Word(NamedTuple):
    """A run of the caller's text between spaces, with any punctuation round it."""

    start: int
    end: int
    normal: str


def normalise(text: str) -> str:
    """Lower case, with no accents, apostrophes or punctuation: "Uh-huh, I'm in." gives "uh huh im in"."""
    if not text.isascii():
        text = _SEPARATOR.sub(" ", _SILENT.sub("", unicodedata.normalize("NFKD", _SILENT.sub("", text))))
    elif not text.isalnum():
        text = text.translate(_ASCII)
    return " ".join(text.casefold().split())


def words(text: str) -> list[Word]:
    """The text's words. Free-standing punctuation joins the word before it, or the first word."""
    found: list[Word] = []
    first = None
    for chunk in _CHUNK.finditer(text):
        start, end = chunk.span()
        first = start if first is None else first
        if normal := normalise(chunk[0]):
            found.append(Word(start if found else first, end, normal))
        elif found:
            found[-1] = found[-1]._replace(end=end)
    return found


def sentences(text: str) -> list[str]:
    """Split written text at line ends and sentence punctuation."""
    return [sentence for piece in _SENTENCE_END.split(text) if (sentence := piece.strip())]
