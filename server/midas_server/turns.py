"""Turn state: events in, results and work out. It has no socket, clock or model, so a replay always agrees."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from midas import InvalidInputError, Turn, wire
from midas.hypotheses import weighed
from midas.speech import spoken
from midas.v1 import dialog_acts_pb2 as pb
from midas.v1 import stored_session_pb2 as stored
from midas_server.history import SAID, SILENT_TURNS, SPEAKING, STOPPED, Entry, History, wants_no_floor
from midas_server.limits import Limits
from midas_server.model.context import Said
from midas_server.model.model import Job
from midas_server.model.words import normalise
from midas_server.transcript import Alternatives, Transcript

#: Numbers stay below this, so that adding one never overflows.
LARGEST_NUMBER = 2**63
#: If the bot said fewer words than this after them, words that the recogniser then extends are one utterance.
_BOT_WENT_ON = 3


class Setting(NamedTuple):
    """What stays the same for a whole stream."""

    context: Callable[[Sequence[Said]], tuple[Said, ...]]
    speaker: Callable[[str], str]
    """The model's name for a speaker. It raises on one that the model doesn't tag."""
    limits: Limits
    all_scores: bool = False
    scope: Hashable | None = ""
    """None shares no cached work beyond the turn."""


class Change(Enum):
    """What an event did that calls for more work, short of giving a result."""

    NONE = auto()
    WORDS = auto()
    DISCARDED = auto()
    BOT_FINISHED = auto()


@dataclass(slots=True)
class _OpenTurn:
    before: History
    """The session just before the first word, which is what may be stored."""
    heard: History
    """What the turn replies to."""
    speaker: str
    over_bot: bool
    transcript: Transcript = field(default_factory=Transcript)
    later: int = 0
    """The utterances that the bot has begun since."""
    bot_words: int = 0
    """The words that the bot has said since the turn's latest."""
    outlasted: bool = False
    """The bot has stopped, and it is not yet known whether the next words belong to this turn."""


class TurnState:
    __slots__ = ("_context", "_history", "_open", "_own_scope", "_setting")

    def __init__(self, history: History, setting: Setting, own_scope: Hashable) -> None:
        self._history, self._setting, self._own_scope = history, setting, own_scope
        self._open: _OpenTurn | None = None
        self._context: tuple[tuple[Entry, ...], tuple[Said, ...]] | None = None

    @property
    def storable(self) -> History:
        return self._open.before if self._open else self._history

    @property
    def turn(self) -> int:
        return self._history.turn

    @property
    def seq(self) -> int:
        return self._history.seq

    def job(self, sensitive: bool = False) -> Job:
        """The open turn as it stands."""
        setting, turn = self._setting, self._open
        scope = (self._own_scope, self.turn) if sensitive or setting.scope is None else setting.scope
        heard = turn.heard if turn else self._history
        if self._context is None or self._context[0] is not heard.entries:
            self._context = heard.entries, setting.context(heard.said())
        if turn is None:
            return Job((), self._context[1], scope=scope)
        alternatives = turn.transcript.alternatives()
        return Job(alternatives, self._context[1], None, turn.speaker, turn.over_bot, setting.all_scores, scope)

    def apply(self, event: pb.Event, tagged: Turn | None = None, turn_id: str = "") -> Job | pb.Result | Change:
        """Give a final result, or what changed. A job means that nothing has yet: call again with the job's result."""
        history, kind = self._history, event.WhichOneof("kind")
        seq = event.seq or history.seq + 1
        if kind is None:
            raise InvalidInputError("an event is empty, or of a kind that this server doesn't know")
        if seq >= LARGEST_NUMBER:
            raise InvalidInputError("an event's seq must be below 2^63")
        ended = 0 < event.turn < history.turn
        outcome: Job | pb.Result | Change = Change.NONE
        if kind == "end_turn" and ended:
            outcome = history.repeat(event.turn, seq)
        elif seq <= history.seq:
            pass
        elif kind == "bot_said" or kind == "bot_speaking" or kind == "bot_stopped":
            outcome = self._bot(kind, event)
        elif event.turn > history.turn:
            raise InvalidInputError(f"an event names turn {event.turn}, but the open turn is {history.turn}")
        elif ended:
            pass
        elif kind == "end_turn":
            outcome = self._end(event.end_turn.sensitive, seq, tagged, turn_id)
        elif kind == "interim":
            outcome = self._words(event.interim, None, tagged)
        elif kind == "commit":
            outcome = self._words(event.commit, event.commit.id, tagged)
        else:
            self._open, outcome = None, Change.DISCARDED
        if seq > history.seq and not isinstance(outcome, Job):
            self._history = self._history._replace(seq=seq)
        return outcome

    def _words(self, words: pb.Interim | pb.Commit, name: str | None, tagged: Turn | None) -> Job | Change:
        history, turn, limits = self._history, self._open, self._setting.limits
        limits.check("id_characters", max(len(name or ""), len(words.speaker)))
        heard = _alternatives(words.alternatives, limits)
        speaker = self._setting.speaker(words.speaker)
        over_bot = words.over_bot if words.HasField("over_bot") else history.bot == SPEAKING
        if turn is None:
            if not (heard and normalise(heard[0][0])):
                return Change.WORDS
            turn = _OpenTurn(history, history, speaker, over_bot)
        elif turn.outlasted and not over_bot:
            new, carries_on = turn.transcript.added_words(name, heard)
            if new and not (carries_on and turn.bot_words < _BOT_WENT_ON):
                if tagged is None:
                    return self.job()
                if tagged.signals and wants_no_floor(tagged.signals.interrupts):
                    turn.transcript.restart()
                    turn.heard, turn.speaker, turn.over_bot, turn.later = history, speaker, False, 0
            turn.outlasted = not new
        turn.transcript.put(name, heard, limits)
        if not turn.outlasted:
            turn.bot_words = 0
        self._open = turn if turn.transcript else None
        return Change.WORDS

    def _end(self, sensitive: bool, seq: int, tagged: Turn | None, turn_id: str) -> Job | pb.Result:
        history, turn = self._history, self._open
        result = pb.Result()
        if turn:
            if tagged is None:
                return self.job(sensitive)
            wire.write_turn(tagged, result)
        result.turn, result.seq, result.final = history.turn, seq, True
        if turn and result.segments:
            kept = stored.StoredUtterance(speaker=turn.speaker, result=result, turn_id=turn_id)
            if sensitive:
                _forget_words(kept.result)
            history = history.with_entry(Entry.of(kept), turn.later)
            if history.bot == SAID and not (turn.over_bot or turn.later):
                history = history._replace(bot=STOPPED)
        elif turn_id:
            history = history._replace(silent_turns=(*history.silent_turns, (turn_id, history.turn))[-SILENT_TURNS:])
        self._history, self._open, self._context = history._replace(turn=history.turn + 1), None, None
        return result

    def _bot(self, kind: str, event: pb.Event) -> Change:
        history, turn = self._history, self._open
        before = "" if history.bot == STOPPED else history.bot_text()
        if kind == "bot_speaking":
            text, state = self._spoken(event.bot_speaking.heard_so_far), SPEAKING
            same = history.bot == SPEAKING
        elif kind == "bot_said":
            text, state = self._spoken(event.bot_said.text), SAID
            same = history.bot == SPEAKING and (_starts(text, before) or not text)
            text = text or (before if same else "")
        else:
            given = event.bot_stopped.HasField("heard")
            text, state = self._spoken(event.bot_stopped.heard) if given else before, STOPPED
            same = history.bot == SPEAKING or (history.bot == SAID and _starts(before, text))
        keep = bool(text) or state == SPEAKING
        if same:
            history = history.with_bot_text(text if keep else None)
        elif keep:
            history = history.with_entry(Entry.of_bot(text))
        self._history = history._replace(bot=state if keep else STOPPED)
        if turn:
            if same and not turn.later and state == STOPPED and _count(text) < _count(turn.heard.bot_text()):
                turn.heard = turn.heard.with_bot_text(text or None)
            turn.later = max(0, turn.later + keep - same)
            turn.bot_words += _count(text) - same * _count(before)
            turn.outlasted = turn.over_bot and state != SPEAKING
        return Change.NONE if state == SPEAKING else Change.BOT_FINISHED

    def _spoken(self, text: str) -> str:
        self._setting.limits.check("text_characters", len(text))
        text = spoken(text)
        return text if text.strip() else ""


def _alternatives(nbest: Sequence[pb.Hypothesis], limits: Limits) -> Alternatives:
    limits.check("alternatives", len(nbest))
    heard = tuple(weighed(wire.read_hypotheses(nbest)))
    for text, _ in heard:
        limits.check("text_characters", len(text))
    return heard


def _starts(text: str, start: str) -> bool:
    return normalise(text).startswith(normalise(start))


def _count(text: str) -> int:
    return len(text.split())


def _forget_words(result: pb.Result) -> None:
    result.text = ""
    for segment in result.segments:
        segment.text, segment.start, segment.end = "", 0, 0
