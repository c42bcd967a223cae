"""A session as bytes, and who may take it from whom."""

import time
from typing import Any, NamedTuple, Self

from google.protobuf.message import DecodeError

from midas import InvalidInputError, MidasError, SessionAbortedError, SessionExistsError, SessionNotFoundError
from midas.v1 import dialog_acts_pb2 as pb
from midas.v1 import stored_session_pb2 as stored
from midas_server.history import SEGMENTS, SILENT_TURNS, Entry, History
from midas_server.limits import Limits
from midas_server.turns import LARGEST_NUMBER

FORMAT = 1
_FORMER_CLIENTS = 16


class DamagedError(MidasError):
    """These bytes are not a session that this release can read."""


class Claim(NamedTuple):
    """The fields are those of StoredClaim."""

    session_id: str
    created: int
    client_id: str
    taken: int
    opened: int
    resumed: bool = False
    former_clients: tuple[str, ...] = ()
    deleted: bool = False

    def outranks(self, held: Self) -> bool:
        """Whether the store is behind, so that this claim's holder may write over what is there."""
        if held.deleted:
            return self.created > held.taken
        return self.created == held.created and (self.taken, self.opened) > (held.taken, held.opened)

    def lost(self) -> SessionAbortedError:
        """The error for a client that finds this claim in place of its own."""
        return SessionAbortedError("the session was deleted" if self.deleted else "another client has the session now")


class Record(NamedTuple):
    claim: Claim
    history: History

    def encode(self) -> bytes:
        history = self.history
        rest = stored.StoredSession(
            bot=history.bot,
            turn=history.turn,
            seq=history.seq,
            forgotten=history.forgotten,
            claim=stored.StoredClaim(**self.claim._asdict()),
            format=FORMAT,
        )
        for turn_id, turn in history.silent_turns:
            rest.silent_turns.add(turn_id=turn_id, turn=turn)
        return b"".join([entry.encoded for entry in history.entries]) + rest.SerializeToString()

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        try:
            session = stored.StoredSession.FromString(encoded)
        except DecodeError:
            session = stored.StoredSession()
        if session.format > FORMAT:
            raise DamagedError(f"the session has format {session.format}, and this server reads {FORMAT}")
        fields: dict[str, Any] = {name: getattr(session.claim, name) for name in Claim._fields}
        claim = Claim(**fields)._replace(former_clients=tuple(session.claim.former_clients[-_FORMER_CLIENTS:]))
        if not (
            session.format
            and session.turn
            and len(session.history) <= 2 * SEGMENTS
            and max(session.turn, session.seq, claim.created, claim.taken, claim.opened) < LARGEST_NUMBER
            and all(0 < each.result.turn < session.turn for each in session.history if each.HasField("result"))
        ):
            raise DamagedError("the stored session is damaged: delete it, or use another id")
        entries = tuple(map(Entry.of, session.history))
        silent = tuple((each.turn_id, each.turn) for each in session.silent_turns[-SILENT_TURNS:])
        return cls(claim, History(entries, session.bot, session.turn, session.seq, session.forgotten, silent).trimmed())


def read_checkpoint(request: pb.OpenSession, limits: Limits) -> Record | None:
    """A client could send anything here, so it is held to the limits that its events would have met."""
    if not (request.owner_token and request.checkpoint):
        return None
    try:
        claim, history = record = Record.decode(request.checkpoint)
    except DamagedError:
        raise InvalidInputError("the checkpoint is not one that this server can read") from None
    if claim.deleted or claim.session_id != request.session_id or request.client_id not in ("", claim.client_id):
        raise InvalidInputError("the checkpoint belongs to another session or client")
    for entry in history.entries:
        limits.check("text_characters", sum([len(said.text) or 1 for said in entry.said]))
    limits.check("id_characters", max(map(len, (claim.client_id, *claim.former_clients, *dict(history.silent_turns)))))
    return record


def take(held: Record | None, session_id: str, client_id: str, mode: int = pb.OPEN_MODE_UNSPECIFIED) -> Record:
    """The session once a new client has it."""
    now = _after(held)
    former = held.claim.former_clients if held else ()
    if held is None or held.claim.deleted:
        if mode == pb.OPEN_MODE_RESUME:
            raise not_found()
        return Record(Claim(session_id, now, client_id, now, now, former_clients=former), History())
    if mode == pb.OPEN_MODE_CREATE:
        raise SessionExistsError("a session with this id exists: resume it, delete it or use another id")
    if held.claim.client_id:
        former = (*former, held.claim.client_id)[-_FORMER_CLIENTS:]
    return Record(
        Claim(session_id, held.claim.created, client_id, now, now, True, former), held.history._replace(seq=0)
    )


def retake(held: Record | None, checkpoint: Record | None, client_id: str) -> Record:
    """The session once its client has reconnected: the store's or the client's, whichever is further on."""
    if held and held.claim.client_id == client_id and not held.claim.deleted:
        claim, history = checkpoint if checkpoint and checkpoint.history.seq > held.history.seq else held
    elif held and not (checkpoint and checkpoint.claim.outranks(held.claim)):
        raise held.claim.lost()
    elif checkpoint:
        claim, history = checkpoint
    else:
        raise not_found()
    return Record(claim._replace(opened=max(_after(held), _after(checkpoint))), history)


def tombstone(held: Record | None, session_id: str) -> Record:
    return Record(take(held, session_id, "").claim._replace(deleted=True), History())


def not_found() -> SessionNotFoundError:
    return SessionNotFoundError("no session has this id: it was never made, has expired or was deleted")


def _after(record: Record | None) -> int:
    return max(time.time_ns() // 1000, record.claim.opened + 1 if record else 0)
