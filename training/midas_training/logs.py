"""Users' own conversations, as the MIDAS model reads them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from midas import InvalidInputError, ModelError
from midas.conversation import located
from midas.speech import spoken
from midas_server.conversations import role
from midas_server.model.context import BOT, Said, prompt
from midas_server.model.manifest import PromptContext
from midas_server.model.model import Model
from midas_training.examples import Example, act_named
from midas_training.labelled import Conversation, LabelledTurn


class Reply(NamedTuple):
    """A user's turn, in the log's own spelling, and the line that it starts on."""

    example: Example
    line: int


def midas_model(folder: Path | None) -> Model:
    """As it is served on a CPU."""
    model = Model(folder, "cpu")
    if not model.manifest.signals:
        raise ModelError(f"{model.folder} has its own tag set, and this needs a MIDAS model")
    return model


def checked(model: Model, conversation: Conversation, path: Path | str) -> Conversation:
    """With the model's own names for speakers and acts. CSV rows that one user says in a row become one turn."""
    turns: list[LabelledTurn] = []
    for turn in conversation:
        try:
            turn = turn._replace(speaker=role(model, turn.speaker))
            if turn.speaker != BOT:
                acts = ([act_named(re.sub(r"[ /-]", "_", name)) for name in names] for names in turn.labels)
                turn = turn._replace(labels=tuple(map(tuple, acts)))
        except InvalidInputError as error:
            raise located(error, path, turn.line) from None
        # The turns of a JSON conversation share a line.
        if turns and turn.speaker == (last := turns[-1]).speaker != BOT and turn.line != last.line:
            turns[-1] = last._replace(segments=last.segments + turn.segments, labels=last.labels + turn.labels)
        else:
            turns.append(turn)
    return turns


def replies(model: Model, conversation: Conversation, path: Path | str) -> Iterator[Reply]:
    spec = model.manifest.context
    assert isinstance(spec, PromptContext)
    history: list[Said] = []
    asked = ""
    for turn in checked(model, conversation, path):
        text = " ".join(turn.segments)
        history.append(Said(turn.speaker, spoken(text) if turn.speaker == BOT else text))
        if turn.speaker == BOT:
            asked = prompt(history, spec)
        else:
            yield Reply(Example("log", asked, turn.segments, turn.labels), turn.line)
