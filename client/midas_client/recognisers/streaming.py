"""Recognisers that send interim results."""

import math
from typing import Any

from midas_client.recognisers.adapter import Adapter, Ended
from midas_client.recognisers.messages import field, hypothesis, nbest, parsed


class Google(Adapter[Ended]):
    """Speech-to-Text v1 and v2: `StreamingRecognizeResponse`. A speech event ends the turn, once its final is in."""

    _BEGINS = (2, "SPEECH_ACTIVITY_BEGIN")
    _ENDS = (1, "END_OF_SINGLE_UTTERANCE", 3, "SPEECH_ACTIVITY_END")
    _silent = False

    def _read(self, message: Any) -> None:
        pieces = []
        for result in field(message, "results") or ():
            heard = nbest(field(result, "alternatives"))
            if field(result, "is_final"):
                self._final(heard)
            elif heard:
                pieces.append(heard[0].text)
        if pieces:
            self._interim([hypothesis(" ".join(filter(None, pieces)))])
        if (event := field(message, "speech_event_type")) in self._BEGINS + self._ENDS:
            self._silent = event in self._ENDS
        if self._silent and not self._tail:
            self._end()
            self._silent = not self._ends


class Deepgram(Adapter[Ended]):
    """Listen v1 (`Results`, `UtteranceEnd`) and v2, or Flux (`TurnInfo`)."""

    _latest_start = 0.0
    _ended: object = None

    def _read(self, message: Any) -> None:
        match field(message, "type"):
            case "Results":
                self._results(message)
            case "UtteranceEnd" if (field(message, "last_word_end") or math.inf) > self._latest_start:
                self._end()  # otherwise it is about words before those that have come since
            case "TurnInfo":
                self._turn_info(message)

    def _results(self, message: Any) -> None:
        heard = nbest(field(message, "channel", "alternatives"))
        if heard and heard[0].text:
            self._latest_start = field(message, "start") or 0.0
        if field(message, "speech_final"):
            self._final(heard)
            self._end()
        elif field(message, "is_final"):
            self._final(heard)
        else:
            self._interim(heard)

    def _turn_info(self, message: Any) -> None:
        turn, heard = (field(message, "request_id"), field(message, "turn_index")), nbest([message])
        if turn == self._ended:
            return
        if field(message, "event") == "EndOfTurn":
            self._final(heard)
            self._end()
            self._ended = turn
        else:
            self._interim(heard)  # an eager end too, since it can be retracted


class Amazon(Adapter[Ended]):
    """Transcribe streaming: `TranscriptEvent`. It never says that a turn is over."""

    def _read(self, message: Any) -> None:
        for result in field(field(message, "transcript_event") or message, "transcript", "results") or ():
            heard = nbest(field(result, "alternatives"))
            if field(result, "is_partial"):
                self._interim(heard)
            else:
                self._final(heard)


class Azure(Adapter[Ended]):
    """Speech: `recognizing` and `recognized` events, their results or their JSON. It never says that a turn is over."""

    def _read(self, message: Any) -> None:
        result = field(message, "result") or message
        reason = field(result, "reason", "name")
        details = parsed(field(result, "json") or result)
        text = field(details, "display_text") or field(result, "text")
        if reason in ("RecognizedSpeech", "NoMatch") or field(details, "recognition_status") is not None:
            self._final(nbest(field(details, "n_best"), "display") or [hypothesis(text)])
        elif reason in ("RecognizingSpeech", None) and text is not None:
            self._interim([hypothesis(text)])


class AssemblyAI(Adapter[Ended]):
    """Streaming v3: `Begin` and `Turn`. A turn's first end counts, and the formatted one after it adds nothing."""

    _ended = -1

    def _read(self, message: Any) -> None:
        order = field(message, "turn_order")
        if field(message, "type") == "Begin":
            self._ended = -1
        if field(message, "type") not in ("Turn", None) or order is None or order <= self._ended:
            return
        if field(message, "end_of_turn"):
            self._final(nbest([message]))
            self._end()
            self._ended = order
        else:
            # The transcript leaves out the latest word until that is final.
            words = " ".join(field(word, "text") for word in field(message, "words") or ())
            self._interim([hypothesis(words or field(message, "transcript"))])


class Vosk(Adapter[Ended]):
    """What `PartialResult()`, `Result()` and `FinalResult()` return. It never says that a turn is over."""

    def _read(self, message: Any) -> None:
        if alternatives := field(message, "alternatives"):
            scores = [field(each, "confidence") for each in alternatives]  # log-likelihoods
            odds = [math.exp(score - max(scores)) for score in scores]
            texts = [_known(field(each, "text")) for each in alternatives]
            self._final([hypothesis(text, each / sum(odds)) for text, each in zip(texts, odds, strict=True)])
        elif (text := field(message, "text")) is not None:
            self._final([hypothesis(_known(text))])
        elif (text := field(message, "partial")) is not None:
            self._interim([hypothesis(_known(text))])


def _known(text: str) -> str:
    return " ".join(word for word in text.split() if word != "[unk]")
