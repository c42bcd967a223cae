"""A model with its own tag set, on whole conversations: both directions, then the CRF."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from midas import Turn
from midas.conversation import Utterance
from midas_server.model import decode, window
from midas_server.model.context import USER, Said, heard, is_tagged, known_as
from midas_server.model.job import given_pieces
from midas_server.model.model import Model
from midas_server.model.vocabulary import Floats
from midas_server.model.window import Layout, Reading, Steps

#: Utterances in one step: a few milliseconds' work, which is how long a live turn may wait behind it.
_ENCODED, _SCORED = 32, 256


def _segments(turn: Utterance) -> tuple[str, ...]:
    """A turn's utterances: its segments as given, or all its text. Silence has none."""
    return (turn.segments or (turn.text,)) if turn.text.strip() else ()


def _said(model: Model, turns: Sequence[Utterance]) -> list[Said]:
    return [heard(Said(turn.speaker, text), model.manifest) for turn in turns for text in _segments(turn)]


def read(
    model: Model, conversations: Sequence[Sequence[Utterance]], states: bool = False
) -> Steps[list[Reading | None]]:
    """The part of the work that belongs on the model's thread. A conversation with no words has no reading."""
    said = []
    for turns in conversations:
        said.append(_said(model, turns))
        yield
    if not any(said):
        return [None] * len(said)
    layout = Layout.of(said, model.manifest.speakers)
    vectors = yield from window.encoded(layout.texts, model.encode, _ENCODED)
    forward, backward = yield from window.read(layout, vectors, model.backend.score, model.manifest, _SCORED, states)
    return [Reading(forward[a:b], backward[a:b]) if a < b else None for a, b in pairwise(layout.bounds)]


def tagged(model: Model, turns: Sequence[Utterance], reading: Reading | None, all_scores: bool) -> list[Turn | None]:
    """A result for each turn: None for a speaker that the model does not tag."""
    scores = iter(decode.marginals(reading.emissions(), model.transitions).tolist() if reading else [])
    results: list[Turn | None] = []
    for turn in turns:
        pieces = given_pieces(_segments(turn), str)
        segments = [model.segment(turn.text, piece, next(scores), all_scores) for piece in pieces]
        tags = is_tagged(known_as(turn.speaker, model.manifest.speakers), model.manifest)
        results.append(Turn(turn.text, segments, over_bot=turn.over_bot) if tags else None)
    return results


def vectors_in_context(model: Model, turns: Sequence[Utterance]) -> Steps[Floats]:
    """A row for each turn, or each of its segments: the forward vector, then the backward one. Silence has zeros."""
    spoken = [bool(turn.text.strip()) for turn in turns for _ in turn.segments or [turn.text]]
    rows = np.zeros((len(spoken), 2 * model.manifest.context_layers.width), np.float32)
    [reading] = yield from read(model, [turns], states=True)
    if reading:
        rows[spoken] = reading.vectors()
    return rows


def vectors(model: Model, texts: Sequence[str]) -> Steps[Floats]:
    """A row for each text."""
    normal = [heard(Said(USER, text), model.manifest).text for text in texts]
    found = yield from window.encoded(normal, model.encode, _ENCODED)
    return found.reshape(len(texts), model.manifest.encoder.width)
