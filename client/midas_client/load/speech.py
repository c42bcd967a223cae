"""Conversations as a live call gives them: prompts, interims that grow and are revised, then the end of the turn."""

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from midas.conversation import Utterance
from midas_client.load.plan import Load

_WORDS_PER_SECOND = 2.5
#: The silence that a recogniser waits for before it ends a turn.
_ENDPOINT_SECONDS = 0.3
_MISHEARD_SHARE = 0.2
_MISHEARINGS = ("a", "and", "in", "it", "of", "on", "the", "to")


class Exchange(NamedTuple):
    """A turn to be tagged, after what the bot said."""

    prompts: tuple[str, ...]
    turn: Utterance


def exchanges(conversation: Sequence[Utterance], speakers: Mapping[str, str]) -> list[Exchange]:
    """`speakers` holds those that the model tags, each with the name to send."""
    found: list[Exchange] = []
    prompts: list[str] = []
    for turn in conversation:
        if turn.speaker not in speakers:
            prompts.append(turn.text)
        elif turn.text.strip():
            found.append(Exchange(tuple(prompts), turn._replace(speaker=speakers[turn.speaker])))
            prompts.clear()
    return found


def interims(text: str, load: Load, chance: random.Random) -> Iterable[tuple[float, str]]:
    """Each interim, with how many seconds before the end of the turn it comes."""
    if not load.interim_rate:
        return
    count = _count(text, load)
    for index in range(1, count + 1):
        heard = text[: -(-len(text) * index // count)]
        if chance.random() < (1 - load.right_last if index == count else _MISHEARD_SHARE):
            *start, last = heard.split() or [""]
            heard = " ".join([*start, chance.choice([word for word in _MISHEARINGS if word != last])])
        yield (_ENDPOINT_SECONDS + (count - index) / load.interim_rate) / load.speed, heard


def turn_length(text: str, load: Load, chance: random.Random) -> float:
    """Seconds from one end of turn to the next: `turn_every` on average, or longer if the words need it."""
    speaking = _count(text, load) / load.interim_rate + _ENDPOINT_SECONDS if load.interim_rate else 0
    return max(speaking, load.turn_every * chance.uniform(0.75, 1.25)) / load.speed


def _count(text: str, load: Load) -> int:
    return max(1, round(len(text.split()) / _WORDS_PER_SECOND * load.interim_rate))
