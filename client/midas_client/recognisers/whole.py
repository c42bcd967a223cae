"""Recognisers that give a whole utterance at once."""

import re
from collections.abc import Iterator
from typing import Any

from midas import InvalidInputError
from midas.hypotheses import hypotheses
from midas_client.recognisers.adapter import Adapter, Ended
from midas_client.recognisers.messages import field, hypothesis, parsed

_SOUNDS = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\*[^*]*\*|♪")
_FOR_SILENCE = re.compile(r"\W*(thank you|thanks|you)( for watching)?\W*", re.IGNORECASE)
#: Whisper's own thresholds for silence.
_NO_SPEECH, _UNLIKELY = 0.6, -1.0


class Whisper(Adapter[Ended]):
    """Text, a transcription, or its segments. Each is a fragment: Whisper never says that a turn is over."""

    def _parse(self, message: Any) -> Any:
        if isinstance(message, str) and not message.lstrip().startswith("{"):
            return {"text": message}
        return parsed(message)

    def _read(self, message: Any) -> None:
        segments = message if isinstance(message, list | Iterator) else field(message, "segments") or [message]
        self._final([hypothesis(" ".join(word for each in segments for word in _speech(each).split()))])


def _speech(segment: Any) -> str:
    if (text := field(segment, "text")) is None:
        raise InvalidInputError("Whisper takes text, a transcription or its segments, and this has no 'text'")
    no_speech = (field(segment, "no_speech_prob") or 0) > _NO_SPEECH
    # What it invents for silence, it is sure of.
    if no_speech and ((field(segment, "avg_logprob") or 0) < _UNLIKELY or _FOR_SILENCE.fullmatch(text)):
        return ""
    return _SOUNDS.sub(" ", text)


class NBest(Adapter[Ended]):
    """A whole turn as an n-best list: the list, or an Alexa-style request with `speechRecognition.hypotheses`."""

    def _parse(self, message: Any) -> Any:
        message = parsed(message)
        for name in ("request", "speech_recognition", "hypotheses"):
            if (inner := field(message, name)) is not None:
                message = inner
        if not isinstance(message, list | tuple):
            raise InvalidInputError("NBest takes a list of hypotheses, or a request with speechRecognition.hypotheses")
        return message

    def _read(self, message: Any) -> None:
        self._session.commit(hypotheses([_entry(each) for each in message]) or "")
        self._ends = True  # silence too: the runtime is waiting for a reply


def _entry(entry: Any) -> Any:
    if (tokens := field(entry, "tokens")) is None:
        return entry
    return hypothesis(" ".join(field(token, "value") for token in tokens), field(entry, "confidence"))
