"""The unlabelled turns that teachers label for the student: real ones, recombined ones and damaged ones."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from midas import Act
from midas.scheme import compatible
from midas_training.examples import Example
from midas_training.sources import Sources

#: With the prompt, these fill the context layers' positions.
SEGMENTS = 7

_FILLERS = ("uh", "um", "uhh", "er", "like", "well", "oh", "so", "hmm", "alexa", "please", "and", "okay")
_GIVE_WAY = {Act.HOLD, Act.BACK_CHANNELING, Act.ABANDON, Act.NONSENSE, Act.OTHER}
# Details that a caller may repeat or change. They only vary the text: the teachers say what it then means.
_DETAILS = (
    "monday tuesday wednesday thursday friday saturday sunday tomorrow today tonight",
    "one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty forty fifty",
    "1 2 3 4 5 6 7 8 9 10 11 12 15 20 30 40 50",
    "january february march april june july august september october november december",
    "first second third fourth fifth sixth seventh eighth ninth tenth twelfth fifteenth twentieth",
    "morning afternoon evening",
    "small medium large",
    "red blue green black white grey silver",
)
_SAME_KIND = {word: kind.split() for kind in _DETAILS for word in kind.split()}


def is_socialbot(example: Example) -> bool:
    """Whether a turn is of the kind that the MIDAS annotators labelled."""
    return example.source.startswith(("human", "socialbot"))


def fits(example: Example) -> bool:
    return len(example.segments) <= SEGMENTS and sum(each.count(" ") + 1 for each in example.segments) <= 60


def build(sources: Sources, size: int, rng: random.Random) -> list[Example]:
    """About `size` turns, besides the labelled ones."""
    labelled = [row for row in sources.labelled if fits(row)]
    dialogue = [row for row in sources.dialogue if fits(row) and row.source != "ami"]
    social = [row for row in labelled if is_socialbot(row)]
    social += [row for row in social if row.source == "human"] * 12
    calls = [row for row in labelled if "finished" in row.signals]
    indirect = [row for row in labelled if row.source == "circa"]
    chats = [row for row in labelled if row.source != "circa"]
    brief = [row for row in dialogue if sum(map(len, row.segments)) < 45]
    remarks = [row.prompt for row in calls if row.signals["answer"] == "none" and not row.signals["interrupts"]]

    def share(fraction: float) -> int:
        return int(size * fraction)

    turns = rng.sample(dialogue, min(len(dialogue), share(0.3)))
    turns += _recombined(social, social, share(0.14), rng)
    turns += _recombined(social, brief, share(0.06), rng)
    turns += _recombined(calls, calls, share(0.14), rng)
    turns += _recombined(indirect, indirect, share(0.08), rng)
    turns += _recombined(chats + rng.choices(dialogue, k=len(chats)), chats, share(0.1), rng)
    turns += (_other_details(row, rng) for row in _with_details(calls, share(0.06), rng))
    turns += (_continued(row, rng.choice(calls), rng) for row in rng.choices(calls, k=share(0.04)))
    turns += (_longer_prompt(row, rng.choice(remarks), rng) for row in rng.choices(calls + social, k=share(0.04)))
    turns += (cut_off(row, rng) or row for row in rng.choices(chats + calls, k=share(0.04)))
    damaged = {_damaged(row, rng)[:3] for row in turns}
    return [row for row in labelled * 2 + [Example(*row) for row in sorted(damaged)] if fits(row)]


def cut_off(example: Example, rng: random.Random) -> Example | None:
    """The turn, stopped in the middle of a segment."""
    last = rng.randrange(len(example.segments))
    words = example.segments[last].split()
    if len(words) < 2:
        return None
    segments = (*example.segments[:last], " ".join(words[: rng.randrange(1, len(words))]))
    return Example(example.source, example.prompt, segments, signals={"finished": False})


def run_together(example: Example, rng: random.Random) -> Example | None:
    """The turn with a boundary missed, if the joined segment can have the acts of both sides. Fillers give way."""
    if len(example.labels) < 2 or not all(example.labels):
        return None
    at, segments, labels = rng.randrange(len(example.labels) - 1), [*example.segments], [*example.labels]
    acts = tuple(dict.fromkeys(act for act in labels[at] + labels[at + 1] if act not in _GIVE_WAY))
    if len(acts) != 1 and not (len(acts) == 2 and compatible(*acts)):
        return None
    segments[at : at + 2], labels[at : at + 2] = [" ".join(segments[at : at + 2])], [acts]
    return example._replace(segments=tuple(segments), labels=tuple(labels))


def _recombined(
    asking: Sequence[Example], replying: Sequence[Example], count: int, rng: random.Random
) -> Iterator[Example]:
    """Prompts with other prompts' replies: mostly of one that starts alike or shares a rare word, so that they fit."""
    by_key: defaultdict[str, list[Example]] = defaultdict(list)
    for row in replying:
        for key in _keys(row.prompt):
            by_key[key].append(row)
    for row in rng.choices(asking, k=count):
        alike = by_key.get(rng.choice(_keys(row.prompt)), ())
        reply = rng.choice(alike if len(alike) > 15 and rng.random() < 0.75 else replying)
        yield Example(row.source, row.prompt, reply.segments)


def _keys(prompt: str) -> tuple[str, str]:
    words = prompt.split() or [""]
    return " ".join(words[:2]), max(words, key=len)


def _with_details(calls: Sequence[Example], count: int, rng: random.Random) -> list[Example]:
    texts = ((row, " ".join(row.segments).split()) for row in calls if row.signals["answer"] != "none")
    return rng.choices([row for row, words in texts if any(word in _SAME_KIND for word in words)], k=count)


def _other_details(row: Example, rng: random.Random) -> Example:
    """Swap days, numbers and the like: alike on both sides, or with the reply's agreeing or clashing anew."""
    swaps = {
        word: rng.choice(_SAME_KIND[word])
        for word in f"{row.prompt} {' '.join(row.segments)}".split()
        if word in _SAME_KIND
    }
    prompt = [swaps.get(word, word) for word in row.prompt.split()]
    if (mode := rng.random()) < 0.6:
        for word in swaps:
            asked = [each for each in prompt if each in _SAME_KIND[word]]
            swaps[word] = rng.choice(asked if asked and mode < 0.3 else _SAME_KIND[word])
    segments = tuple(" ".join(swaps.get(word, word) for word in each.split()) for each in row.segments)
    return Example(row.source, " ".join(prompt), segments)


def _continued(row: Example, other: Example, rng: random.Random) -> Example:
    return Example(row.source, row.prompt, row.segments[: rng.randint(1, 3)] + other.segments[-rng.randint(1, 2) :])


def _longer_prompt(row: Example, remark: str, rng: random.Random) -> Example:
    """A remark before the prompt or after it."""
    words = f"{remark} {row.prompt}".split() if rng.random() < 0.4 else row.prompt.split() + remark.split()[:12]
    return Example(row.source, " ".join(words[-32:]), row.segments)


def _damaged(row: Example, rng: random.Random) -> Example:
    """What live speech brings: no context, a bot or a user cut short, a segmenter's slips, lost and stray words."""
    prompt, segments, chance = row.prompt, list(row.segments), rng.random()
    at = rng.randrange(len(segments))
    words = segments[at].split()
    place = rng.randrange(len(words))
    if chance < 0.03:
        prompt = ""
    elif chance < 0.05:
        prompt = " ".join(prompt.split()[: rng.randint(2, 6)])
    elif chance < 0.14:
        return cut_off(row, rng) or row
    elif chance < 0.26:
        segments[at : at + 2] = [" ".join(segments[at : at + 2])]
    elif chance < 0.30 and place:
        segments[at : at + 1] = [" ".join(words[start:end]) for start, end in pairwise([0, place, len(words)])]
    elif chance < 0.33 and len(words) > 2:
        segments[at] = " ".join(words[:place] + words[place + 1 :])
    elif chance < 0.39:
        place = rng.choice([0, place, len(words)])
        segments[at] = " ".join([*words[:place], rng.choice([*_FILLERS, words[place - 1]]), *words[place:]])
    return Example(row.source, prompt, tuple(segments))
