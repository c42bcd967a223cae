"""The events that the server has not yet stored, kept so that they can be sent again."""

from itertools import takewhile

from midas.v1 import dialog_acts_pb2 as pb

#: The most that one session keeps while its server or Redis is away, in bytes.
CAPACITY = 16 * 2**20
_EVENT_OVERHEAD = 600  # what a message takes in memory beyond its bytes
_REQUEST_BYTES = 64 * 1024


class Backlog:
    def __init__(self) -> None:
        self.events: dict[int, pb.Event] = {}
        """By `seq`, in order."""
        self._size = 0
        self._run: tuple[object, ...] | None = None
        self._spare = 0
        self._in_turn = self._overlapped = False

    @property
    def full(self) -> bool:
        return self._size >= CAPACITY

    def add(self, event: pb.Event) -> None:
        """Of a run of like interims, the first is kept, since it fixes `over_bot`, and the last.

        Once the bot is heard during a turn, all are kept: any of them may be where a back-channel ends.
        """
        kind = event.WhichOneof("kind")
        if kind in ("interim", "commit"):
            self._in_turn = True
        elif kind in ("end_turn", "discard_turn"):
            self._in_turn = self._overlapped = False
        else:
            self._overlapped = self._in_turn
        run = _likeness(event.interim) if kind == "interim" and not self._overlapped else None
        if run and run == self._run:
            self.remove(self._spare)
            self._spare = event.seq
        else:
            self._run, self._spare = run, 0
        self.events[event.seq] = event
        self._size += event.ByteSize() + _EVENT_OVERHEAD

    def forget(self, up_to: int) -> None:
        for seq in list(takewhile(up_to.__ge__, self.events)):
            self.remove(seq)

    def after(self, seq: int, most: int) -> list[pb.Event]:
        """The next events after `seq`: as many as suit one request."""
        batch: list[pb.Event] = []
        size = 0
        for later in reversed(list(takewhile(seq.__lt__, reversed(self.events)))):
            batch.append(self.events[later])
            size += batch[-1].ByteSize()
            if len(batch) == most or size >= _REQUEST_BYTES:
                break
        return batch

    def remove(self, seq: int) -> None:
        if (event := self.events.pop(seq, None)) is not None:
            self._size -= event.ByteSize() + _EVENT_OVERHEAD


def _likeness(interim: pb.Interim) -> tuple[object, ...]:
    worded = [any(map(str.isalnum, each.text)) for each in interim.alternatives]
    return any(worded), all(worded), interim.speaker, interim.HasField("over_bot"), interim.over_bot
