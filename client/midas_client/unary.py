"""The unary calls, as requests and how to read their replies, for either transport. Each is safe to send twice."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from midas import Description, SessionInfo, Turn, Words, calls, checks, wire
from midas.conversation import Conversation, Utterance, each_checked
from midas.v1 import dialog_acts_pb2 as pb

Tagged = list[list[Turn | None]]
Reply = TypeVar("Reply")

# One Tag call stays short enough for the timeout, and for the live calls that share its server.
_CALL_TURNS = 256
_CALL_BYTES = 32 * 1024


class Call(NamedTuple, Generic[Reply]):
    method: str
    request: Any
    read: Callable[[Any], Reply]


def describe() -> Call[Description]:
    return Call("Describe", pb.DescribeRequest(), wire.read_description)


def get_session(id: str) -> Call[SessionInfo]:
    return Call("GetSession", pb.GetSessionRequest(session_id=checks.session_id(id)), wire.read_session)


def delete_session(id: str) -> Call[bool]:
    return Call("DeleteSession", pb.DeleteSessionRequest(session_id=checks.session_id(id)), lambda reply: reply.existed)


def tag_turn(
    session_id: str,
    words: Words,
    bot: str | None,
    turn_id: str | None,
    over_bot: bool | None,
    sensitive: bool,
    speaker: str | None,
    model: str | None,
    all_scores: bool,
) -> Call[Turn]:
    request = calls.turn_request(session_id, words, bot, turn_id, over_bot, sensitive, speaker, model, all_scores)
    request.turn_id = request.turn_id or uuid.uuid4().hex

    def read(reply: pb.TagTurnResponse) -> Turn:
        turn = wire.read_turn(reply.result)
        turn.duplicate &= bool(turn_id)  # with an id of our own, the repeat was ours and not the caller's
        return turn

    return Call("TagTurn", request, read)


def tag(conversations: Iterable[Conversation], model: str | None, all_scores: bool) -> Iterator[Call[Tagged]]:
    """As many calls as it takes. A conversation is never split, since its turns are each other's context."""
    model = checks.name("model", model)
    for batch in _batches(conversations):
        yield Call("Tag", pb.TagRequest(conversations=batch, model=model, all_scores=bool(all_scores)), _read_tagged)


def _batches(conversations: Iterable[Conversation]) -> Iterator[list[pb.Conversation]]:
    batch: list[pb.Conversation] = []
    turns = size = 0
    for message in map(_conversation_message, each_checked(conversations)):
        own_turns, own_size = max(1, len(message.turns)), message.ByteSize()
        if batch and (turns + own_turns > _CALL_TURNS or size + own_size > _CALL_BYTES):
            yield batch
            batch, turns, size = [], 0, 0
        batch.append(message)
        turns, size = turns + own_turns, size + own_size
    if batch:
        yield batch


def _conversation_message(turns: list[Utterance]) -> pb.Conversation:
    message = pb.Conversation()
    for speaker, text, segments, over_bot in turns:
        message.turns.add(speaker=speaker, text=None if segments else text, segments=segments, over_bot=over_bot)
    return message


def _read_tagged(reply: pb.TagResponse) -> Tagged:
    return [[each.result for each in wire.read_utterances(tagged.turns)] for tagged in reply.conversations]
