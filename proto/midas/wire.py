"""Between plain objects and `midas.v1` messages, both ways. Server and SDK share these, so they can't drift apart."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from grpc import StatusCode

from midas import errors
from midas.hypotheses import Hypothesis, hypotheses
from midas.results import Answer, Description, ModelInfo, ScoredAct, Segment, SessionInfo, Signals, Turn, Utterance
from midas.scheme import Act, labels
from midas.v1 import dialog_acts_pb2 as pb

_ACTS: dict[str, str] = {act.value: act for act in Act}
_ANSWER_NAMES = {answer: f"ANSWER_{answer.name}" for answer in Answer}
_ANSWERS = {pb.Answer.Value(name): answer for answer, name in _ANSWER_NAMES.items()}
_ANSWER_NUMBERS = {answer: number for number, answer in _ANSWERS.items()}

_ERRORS: dict[StatusCode, type[errors.MidasError]] = {
    StatusCode.INVALID_ARGUMENT: errors.InvalidInputError,
    StatusCode.OUT_OF_RANGE: errors.LimitError,
    StatusCode.FAILED_PRECONDITION: errors.ModelError,
    StatusCode.UNAUTHENTICATED: errors.UnauthenticatedError,
    StatusCode.ALREADY_EXISTS: errors.SessionExistsError,
    StatusCode.NOT_FOUND: errors.SessionNotFoundError,
    StatusCode.ABORTED: errors.SessionAbortedError,
    StatusCode.UNAVAILABLE: errors.UnavailableError,
    StatusCode.RESOURCE_EXHAUSTED: errors.OverloadedError,
    StatusCode.DEADLINE_EXCEEDED: errors.DeadlineError,
}
_STATUSES: dict[type, StatusCode] = {kind: code for code, kind in _ERRORS.items()}


def status_of(error: BaseException) -> StatusCode:
    """The status that carries this error; INTERNAL for one that has none."""
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), StatusCode.INTERNAL)


def error_of(code: StatusCode, details: str) -> errors.MidasError:
    """The error that this status carries."""
    kind = _ERRORS.get(code)
    return kind(details) if kind else errors.MidasError(f"{code.name}: {details}")


def write_hypotheses(nbest: Iterable[Hypothesis], into: RepeatedCompositeFieldContainer[pb.Hypothesis]) -> None:
    for text, confidence in nbest:
        into.add(text=text, confidence=confidence)


def read_hypotheses(alternatives: Iterable[pb.Hypothesis]) -> list[Hypothesis]:
    """Raises InvalidInputError on a confidence that is not from 0 to 1."""
    return hypotheses([(each.text, each.confidence if each.HasField("confidence") else None) for each in alternatives])


def write_turn(turn: Turn, into: pb.Result) -> None:
    """Fill in a message where it stands, such as `response.result`, which saves a copy."""
    into.turn = turn.number
    into.seq = turn.event
    into.final = turn.final
    into.duplicate = turn.duplicate
    into.over_bot = turn.over_bot
    into.text = turn.text
    for segment in turn.segments:
        written = into.segments.add(text=segment.text, start=segment.start, end=segment.end)
        for scored in segment.acts:
            written.acts.add(act=scored.act, score=scored.score)
        if segment.scores:
            written.scores.update(segment.scores)
    into.acts.extend(turn.acts)
    if signals := turn.signals:
        sent = into.signals
        sent.answer = _ANSWER_NUMBERS[signals.answer]
        sent.interrupts = signals.interrupts
        sent.finished = signals.finished
        sent.ending = signals.ending
        scores = sent.answer_scores
        for answer, score in signals.answer_scores.items():
            setattr(scores, answer, score)


def read_turn(result: pb.Result) -> Turn:
    segments = [_read_segment(each) for each in result.segments]
    signals = _read_signals(result.signals) if result.HasField("signals") else None
    return Turn(
        result.text, segments, signals, result.over_bot, result.turn, result.final, result.duplicate, result.seq
    )


def _read_segment(segment: pb.Segment) -> Segment:
    acts = [ScoredAct(_ACTS.get(each.act, each.act), each.score) for each in segment.acts]
    scores = {_ACTS.get(name, name): score for name, score in segment.scores.items()}
    return Segment(segment.text, segment.start, segment.end, acts, scores or None)


def _read_signals(signals: pb.Signals) -> Signals:
    sent = signals.answer_scores
    scores: dict[str, float] = {answer: getattr(sent, answer) for answer in _ANSWER_NAMES}
    answer = _ANSWERS.get(signals.answer, Answer.NONE)
    return Signals(answer, scores, signals.interrupts, signals.finished, signals.ending)


def write_utterances(
    utterances: Iterable[Utterance], into: RepeatedCompositeFieldContainer[pb.TaggedUtterance]
) -> None:
    """Fill in a tagged conversation's `turns`, or a session's `history`."""
    for utterance in utterances:
        written = into.add(speaker=utterance.speaker, text=utterance.text)
        if utterance.result is not None:
            write_turn(utterance.result, written.result)


def read_utterances(tagged: Iterable[pb.TaggedUtterance]) -> list[Utterance]:
    return [
        Utterance(each.speaker, each.text, read_turn(each.result) if each.HasField("result") else None)
        for each in tagged
    ]


def session_message(session: SessionInfo) -> pb.GetSessionResponse:
    response = pb.GetSessionResponse(session_id=session.id, turn=session.turn)
    write_utterances(session.history, response.history)
    return response


def read_session(response: pb.GetSessionResponse) -> SessionInfo:
    return SessionInfo(response.session_id, response.turn, read_utterances(response.history))


def description_message(description: Description) -> pb.DescribeResponse:
    return pb.DescribeResponse(**asdict(description))


def read_description(response: pb.DescribeResponse) -> Description:
    models = [
        ModelInfo(
            each.name,
            labels(each.labels),
            list(each.speakers),
            each.signals,
            each.any_speaker,
            list(each.aliases),
            list(each.context_speakers),
        )
        for each in response.models
    ]
    return Description(response.version, response.device, models, dict(response.limits))
