"""Arguments are checked before they are queued, so that a bad call raises at once and costs nothing else."""

from midas.errors import InvalidInputError
from midas.hypotheses import Hypothesis, Words, hypotheses
from midas.session import OnProvisional


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidInputError(f"{name} must be a string, not {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"{name} is not valid Unicode: it holds half of a surrogate pair") from None
    return value


def optional_text(name: str, value: object) -> str | None:
    return None if value is None else text(name, value)


def name(what: str, value: object) -> str:
    """Empty, which asks for the default, where none is given."""
    return "" if value is None else text(what, value)


def session_id(value: object) -> str:
    if not (checked := text("the session id", value)):
        raise InvalidInputError("the session id is empty")
    return checked


def flag(name: str, value: object) -> bool | None:
    """Takes what equals True or False, such as NumPy's booleans."""
    if value not in (None, True, False):
        raise InvalidInputError(f"{name} must be True or False")
    return None if value is None else bool(value)


def callback(value: OnProvisional | None) -> OnProvisional | None:
    if value is not None and not callable(value):
        raise InvalidInputError("on_provisional must be a function that takes a Turn")
    return value


def nbest(words: Words) -> list[Hypothesis]:
    if isinstance(words, bytes | bytearray):
        raise InvalidInputError("words must be a string or an n-best list, not bytes")
    checked = hypotheses(words)
    for each in checked:
        text("words", each.text)
    return checked
