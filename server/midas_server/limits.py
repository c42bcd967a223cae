"""How much a caller may ask for. `describe()` lists the limits, and each refusal names one."""

from dataclasses import dataclass, field

from midas import LimitError, OverloadedError

#: gRPC's own default, which clients in every language accept.
MESSAGE_BYTES = 4 * 2**20
#: Seconds that a session is kept after its last write.
SESSION_TTL = 3_600


def _limit(default: int, meaning: str) -> int:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True, slots=True)
class Limits:
    text_characters: int = _limit(16_000, "Characters in a turn, or in an utterance of the bot.")
    alternatives: int = _limit(32, "Entries in an n-best list.")
    fragments: int = _limit(2_000, "Committed fragments in a turn.")
    id_characters: int = _limit(256, "Characters in the id of a session, client, turn or fragment.")
    events_per_request: int = _limit(10_000, "Events in one message of a stream.")
    events_per_second: int = _limit(20_000, "Events a second on a stream. A faster stream is slowed down.")
    idle_seconds: int = _limit(1_800, "Seconds that a stream may stay silent, or leave its results unread.")
    streams: int = _limit(10_000, "Open streams in a worker.")
    unary_calls: int = _limit(1_024, "Calls on sessions that a worker has in progress, streams aside.")
    tag_calls: int = _limit(32, "Tag calls that a worker has in progress.")
    tag_turns: int = _limit(20_000, "Turns in one Tag call.")
    sessions: int = _limit(50_000, "Sessions kept in the process, without Redis.")

    def check(self, name: str, size: int) -> None:
        """Refuse input that is too large."""
        if size > getattr(self, name):
            raise LimitError(f"{size} is past the limit {name} ({getattr(self, name)})")

    def check_room(self, name: str, in_use: int) -> None:
        """Refuse one more of something that is used up for now."""
        if in_use >= getattr(self, name):
            raise OverloadedError(f"the limit {name} ({getattr(self, name)}) is reached: try again later")
