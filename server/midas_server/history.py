"""What a session remembers of its conversation. It is immutable, so a snapshot costs nothing."""

import re
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple, Self

from midas import LimitError
from midas.v1 import dialog_acts_pb2 as pb
from midas.v1 import stored_session_pb2 as stored
from midas_server.model.context import BOT, Said

SEGMENTS = 64
#: With the latest turn, which is always kept, a checkpoint then fits in a message.
_BYTES = 256 * 2**10
SILENT_TURNS = 16

STOPPED, SPEAKING, SAID = stored.BOT_STATE_UNSPECIFIED, stored.BOT_STATE_SPEAKING, stored.BOT_STATE_SAID
#: Stands where a back-channel was.
BACK_CHANNEL = Said("", "")
_SENTENCE_END = re.compile(r"[.?!。？！]\W*$")
_segments, _size = attrgetter("segments"), attrgetter("size")


def wants_no_floor(interrupts: float) -> bool:
    """Whether speech over the bot is a back-channel."""
    return interrupts < 0.5


def rejoined(said: list[Said]) -> list[Said]:
    """Without back-channels. A sentence of the bot that one cut in two is whole again."""
    if BACK_CHANNEL not in said:
        return said
    whole: list[Said] = []
    for before, each in pairwise([*said[:1], *said]):
        if before is BACK_CHANNEL and whole and each.speaker == BOT == whole[-1].speaker:
            start = whole[-1].text.rstrip()
            if not (_SENTENCE_END.search(start[-4:]) or each.text.lstrip()[:1].isupper()):
                whole[-1] = Said(BOT, f"{start} {each.text}")
                continue
        if each is not BACK_CHANNEL:
            whole.append(each)
    return whole


class Entry(NamedTuple):
    """An utterance of the bot, or an ended turn."""

    turn: int
    """0 for the bot."""
    turn_id: str
    said: tuple[Said, ...]
    """What a model may read, or `BACK_CHANNEL`."""
    segments: int
    size: int
    encoded: bytes
    """A StoredSession of this entry alone. Protobuf merges joined messages, so an entry is serialised only once."""

    @classmethod
    def of(cls, utterance: stored.StoredUtterance) -> Self:
        encoded = stored.StoredSession(history=[utterance]).SerializeToString()
        if not utterance.HasField("result"):
            return cls(0, "", (Said(BOT, utterance.text),), 1, len(encoded), encoded)
        result, speaker = utterance.result, utterance.speaker
        aside = result.over_bot and result.HasField("signals") and wants_no_floor(result.signals.interrupts)
        said = (BACK_CHANNEL,) if aside else tuple([Said(speaker, segment.text) for segment in result.segments])
        return cls(result.turn, utterance.turn_id, said, len(result.segments) or 1, len(encoded), encoded)

    @classmethod
    def of_bot(cls, text: str) -> Self:
        return cls.of(stored.StoredUtterance(speaker=BOT, text=text))

    def utterance(self) -> stored.StoredUtterance:
        return stored.StoredSession.FromString(self.encoded).history[0]


class History(NamedTuple):
    """The fields are those of StoredSession."""

    entries: tuple[Entry, ...] = ()
    bot: stored.BotState.ValueType = STOPPED
    turn: int = 1
    seq: int = 0
    forgotten: int = 0
    silent_turns: tuple[tuple[str, int], ...] = ()

    def said(self) -> list[Said]:
        return rejoined([said for entry in self.entries for said in entry.said])

    def bot_index(self) -> int | None:
        """Where the bot's latest utterance is."""
        for index in range(len(self.entries) - 1, -1, -1):
            if not self.entries[index].turn:
                return index
        return None

    def bot_text(self) -> str:
        index = self.bot_index()
        return "" if index is None else self.entries[index].said[0].text

    def with_bot_text(self, text: str | None) -> Self:
        """The bot's latest utterance changed where it stands, so that speech over it never splits it. None drops it."""
        if (index := self.bot_index()) is None:
            return self
        changed = () if text is None else (Entry.of_bot(text),)
        return self._replace(entries=self.entries[:index] + changed + self.entries[index + 1 :])

    def with_entry(self, entry: Entry, before_last: int = 0) -> Self:
        at = max(0, len(self.entries) - before_last)
        return self._replace(entries=(*self.entries[:at], entry, *self.entries[at:])).trimmed()

    def trimmed(self) -> Self:
        """Without the oldest entries past the window. The bot's latest utterance and the latest turn always stay."""
        entries = self.entries
        segments, size = sum(map(_segments, entries)), sum(map(_size, entries))
        if segments <= SEGMENTS and size <= _BYTES:
            return self
        last_turn = next((index for index in range(len(entries) - 1, -1, -1) if entries[index].turn), None)
        pinned, kept, forgotten, index = (self.bot_index(), last_turn), [], self.forgotten, 0
        while index < len(entries) and (segments > SEGMENTS or size > _BYTES):
            entry = entries[index]
            if index in pinned:
                kept.append(entry)
            else:
                segments -= entry.segments
                size -= entry.size
                forgotten = max(forgotten, entry.turn)
            index += 1
        return self._replace(entries=(*kept, *entries[index:]), forgotten=forgotten)

    def turn_with_id(self, turn_id: str) -> int | None:
        return next(
            (each.turn for each in self.entries if each.turn_id == turn_id), dict(self.silent_turns).get(turn_id)
        )

    def repeat(self, turn: int, seq: int) -> pb.Result:
        """An ended turn's result again. One that left no entry was silence."""
        entry = next((each for each in self.entries if each.turn == turn), None)
        if entry is None and turn <= self.forgotten and turn not in dict(self.silent_turns).values():
            raise LimitError(f"turn {turn} ended too long ago: it is past the limit history_segments ({SEGMENTS})")
        result = entry.utterance().result if entry else pb.Result(turn=turn, final=True)
        result.seq, result.duplicate = seq, True
        return result
