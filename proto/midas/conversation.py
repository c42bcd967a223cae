"""Whole conversations as users write them: one JSON object each, in a JSON Lines file."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple, cast

from midas.errors import InvalidInputError

#: The most bytes in one line of a file.
LINE_LIMIT = 16 * 2**20
_READ_SIZE = 2**17

#: `{"turns": [...]}`, or the bare list of turns.
Conversation = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Utterance(NamedTuple):
    """One turn of a conversation, not yet tagged."""

    speaker: str
    """In lower case."""
    text: str
    segments: tuple[str, ...] | None = None
    """To be taken as given. Joined by one space, they are `text`."""
    over_bot: bool = False


class Line(NamedTuple):
    """A conversation in a file."""

    number: int
    original: dict[str, Any]
    turns: list[Utterance]


def utterances(conversation: object) -> list[Utterance]:
    """Check `{"turns": [...]}`, or the bare list of turns. Errors name the turn, from 1, and never quote it."""
    turns = conversation.get("turns") if isinstance(conversation, Mapping) else conversation
    if not isinstance(turns, list | tuple):
        raise InvalidInputError('a conversation must be an object with a list of "turns"')
    checked: list[Utterance] = []
    try:
        for turn in turns:
            checked.append(_utterance(turn))
    except InvalidInputError as error:
        raise InvalidInputError(f"turn {len(checked) + 1}: {error}") from None
    return checked


def each_checked(conversations: Iterable[Conversation]) -> Iterator[list[Utterance]]:
    """What `tag()` is given. Errors name the conversation, from 1."""
    if isinstance(conversations, Mapping | str | bytes) or not isinstance(conversations, Iterable):
        raise InvalidInputError('tag() takes a list of conversations, such as [{"turns": [...]}]')
    for number, conversation in enumerate(conversations, 1):
        try:
            yield utterances(conversation)
        except InvalidInputError as error:
            raise InvalidInputError(f"conversation {number}: {error}") from None


def _utterance(turn: object) -> Utterance:
    if not isinstance(turn, dict | Mapping):
        raise InvalidInputError('it must be an object with "speaker" and "text"')
    speaker, text, over_bot = turn.get("speaker"), turn.get("text"), turn.get("over_bot")
    if not (isinstance(speaker, str) and speaker.strip()):
        raise InvalidInputError('it needs a "speaker", such as "bot" or "user"')
    if not (over_bot is None or isinstance(over_bot, bool)):
        raise InvalidInputError('"over_bot" must be true or false')
    if not (text is None or isinstance(text, str)):
        raise InvalidInputError('"text" must be a string')
    segments = None if turn.get("segments") is None else _segments(turn["segments"], text)
    if segments is not None:
        text = " ".join(segments)
    if text is None:
        raise InvalidInputError('it needs "text" or "segments"')
    try:
        (speaker + text).encode()
    except UnicodeEncodeError:
        raise InvalidInputError("it is not valid Unicode: it holds half of a surrogate pair") from None
    return Utterance(speaker.strip().lower(), text, segments, bool(over_bot))


def _segments(given: object, text: str | None) -> tuple[str, ...] | None:
    """Tagged output is input too: its segments stand while they still spell the turn's text."""
    if isinstance(given, list | tuple):
        segments: tuple[Any, ...] = tuple(each.get("text") if isinstance(each, Mapping) else each for each in given)
        if all(isinstance(each, str) for each in segments):
            if not text or text == " ".join(segments):
                return segments
            if all(isinstance(each, Mapping) for each in given):
                return None
            raise InvalidInputError('"segments" joined by one space differ from "text": give only one of them')
    raise InvalidInputError('"segments" must be a list of strings')


def read_conversations(path: str | Path) -> Iterator[Line]:
    """The conversations of a UTF-8 JSON Lines file, streamed. `-` is standard input."""
    with opened(path) as stream:
        for batch in batches(stream, path):
            yield from batch


def opened(path: str | Path) -> AbstractContextManager[BufferedIOBase]:
    if str(path) == "-":
        return nullcontext(cast(BufferedIOBase, sys.stdin.buffer))
    try:
        return open(path, "rb")
    except OSError as error:
        raise InvalidInputError(f"can't read {path}: {error.strerror}") from None


def batches(stream: BufferedIOBase, path: str | Path) -> Iterator[list[Line]]:
    """The lines that each read completes: many from a file, and from a pipe those that have come so far.

    Every line before a broken one is yielded before the error is raised.
    """
    number = 0
    for raw_lines in _raw_lines(stream):
        batch: list[Line] = []
        for raw in raw_lines:
            number += 1
            try:
                if (original := _parsed(raw)) is not None:
                    batch.append(Line(number, original, utterances(original)))
            except InvalidInputError as error:
                yield batch
                raise located(error, path, number) from None
        yield batch


def located(error: Exception | str, path: str | Path, line: int) -> InvalidInputError:
    """The error, with its file and line in front."""
    return InvalidInputError(f"{'standard input' if str(path) == '-' else path}, line {line}: {error}")


def _raw_lines(stream: BufferedIOBase) -> Iterator[list[bytes]]:
    unended = bytearray()
    while len(unended) <= LINE_LIMIT and (chunk := stream.read1(_READ_SIZE)):
        *lines, rest = chunk.split(b"\n")
        if lines:
            yield [bytes(unended) + lines[0], *lines[1:]]
            unended.clear()
        unended += rest
    yield [bytes(unended)]


def _parsed(raw: bytes) -> dict[str, Any] | None:
    if len(raw) > LINE_LIMIT:
        raise InvalidInputError(f"the line is longer than the limit of {LINE_LIMIT // 2**20} MiB")
    try:
        if not (text := raw.decode("utf-8-sig").rstrip()):
            return None
        original = json.loads(text)  # orjson would round integers beyond 64 bits, which must pass through
    except UnicodeDecodeError:
        raise InvalidInputError("the text is not UTF-8: save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InvalidInputError(f"not JSON ({cause}); each line must hold one whole conversation") from None
    except (RecursionError, ValueError):
        raise InvalidInputError("the JSON is nested too deeply, or has a number with thousands of digits") from None
    if not isinstance(original, dict):
        raise InvalidInputError('each line must be one object, such as {"turns": [...]}')
    return original
