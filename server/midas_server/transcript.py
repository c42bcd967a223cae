"""The words of the open turn: committed fragments, and one replaceable tail."""

from midas_server.limits import Limits
from midas_server.model.words import normalise, words

#: Texts and weights, best first. Empty where nothing was heard.
Alternatives = tuple[tuple[str, float], ...]


class Transcript:
    """A fragment is named by its id. `None` names the tail, and "" a new fragment with no id."""

    __slots__ = ("_characters", "_dropped", "_fragments", "_tail")

    def __init__(self) -> None:
        self._fragments: dict[str | int, Alternatives] = {}
        self._tail: Alternatives = ()
        self._characters = 0
        self._dropped: dict[str | int | None, list[str]] = {}

    def put(self, name: str | None, heard: Alternatives, limits: Limits) -> None:
        """Past a limit, this raises and changes nothing."""
        replaced = self._fragments.get(name) if name else None
        redone = name is not None and name in self._dropped
        if stale := self._dropped.get(name if redone else None):
            heard = tuple((_after(stale, text), weight) for text, weight in heard)
        if heard and not heard[0][0].strip():
            heard = ()
        characters = self._characters + _length(heard) - _length(self._tail if replaced is None else replaced)
        limits.check("text_characters", characters - 1)
        if name is None:
            self._tail = heard
        elif replaced is not None:
            self._fragments[name] = heard
        else:
            if heard:
                limits.check("fragments", len(self._fragments) + 1)
                self._fragments[name or len(self._fragments)] = heard
            self._tail = ()
            if not redone:
                self._dropped.pop(None, None)
        self._characters = characters

    def restart(self) -> None:
        """Drop the words so far, even from later messages in which a recogniser repeats them."""
        named = [(name, heard) for name, heard in self._fragments.items() if isinstance(name, str)]
        self._dropped = {name: _spoken(heard) for name, heard in [*named, (None, self._tail)]}
        self._fragments, self._tail, self._characters = {}, (), 0

    def added_words(self, name: str | None, heard: Alternatives) -> tuple[bool, bool]:
        """Whether putting this would bring new words, and whether those would carry on from the ones it replaces."""
        old, new = _spoken(self._fragments.get(name, self._tail) if name else self._tail), _spoken(heard)
        return new != old[: len(new)], bool(old) and old == new[: len(old)]

    def __bool__(self) -> bool:
        return self._characters > 0

    def alternatives(self) -> Alternatives:
        """The k-th joins each fragment's k-th, or its best. Its weight is the mean over the n-best fragments."""
        pieces = [each for each in (*self._fragments.values(), self._tail) if each]
        if len(pieces) < 2:
            return pieces[0] if pieces else ()
        doubted = [each for each in pieces if len(each) > 1] or pieces[:1]
        return tuple(
            (
                " ".join([text for each in pieces if (text := each[k if k < len(each) else 0][0])]),
                sum([each[k][1] for each in doubted if k < len(each)]) / len(doubted),
            )
            for k in range(max(map(len, doubted)))
        )


def _length(heard: Alternatives) -> int:
    """With the space that joins it to the next."""
    return 1 + max([len(text) for text, _ in heard]) if heard else 0


def _spoken(heard: Alternatives) -> list[str]:
    return normalise(heard[0][0]).split() if heard else []


def _after(stale: list[str], text: str) -> str:
    """`text` without the stale words, if it starts with them."""
    seen: list[str] = []
    for word in words(text):
        seen += word.normal.split()
        if len(seen) >= len(stale):
            return text[word.end :].lstrip() if seen == stale else text
    return text
