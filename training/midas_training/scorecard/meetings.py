"""`finished` and `interrupts` on human speech (MRDA), beside the two rules that a bot builder would otherwise use."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, groupby
from pathlib import Path

from midas_server.model.model import Model
from midas_training import corpora
from midas_training.examples import Example, bare, prompt_of
from midas_training.measures import Figures, percent
from midas_training.scorecard import signals
from midas_training.scorecard.signals import Case

Words = tuple[str, ...]
Rule = Callable[[Words], bool]
Lessons = Sequence[tuple[Words, bool]]

_SAMPLE = 3000
# MRDA's basic tags.
_BACK_CHANNEL, _DISRUPTED, _FLOOR = "B", "D", "F"
# Its full tags for back-channels, acknowledgements ("okay"), agreement ("yeah") and assessments ("wow").
_FEEDBACK = {"b", "bh", "bk", "aa", "ba"}


def read(data: Path, split: str) -> list[Example]:
    """A turn is one speaker's run of units, and the turn before it stands in for the bot."""
    turns = []
    for content in corpora.files("mrda", data)(f"*mrda_data/{split}/*.txt"):
        before = ""
        for _, run in groupby((line.split("|") for line in content.decode().splitlines()), lambda unit: unit[0]):
            units = list(run)
            tags = [unit[2] for unit in units]
            known = {"interrupts": {*tags} != {_BACK_CHANNEL}, "finished": tags[-1] not in (_DISRUPTED, _FLOOR)}
            known["says_more"] = not _FEEDBACK.issuperset(unit[4] for unit in units)
            if segments := tuple(filter(None, (bare(unit[1]) for unit in units))):
                turns.append(Example("mrda", before, segments, signals=known))
            before = prompt_of("\n".join(unit[1] for unit in units[-6:]))
    return turns


def score(model: Model, test: Sequence[Example], train: Sequence[Example]) -> dict[str, Figures]:
    """Error rates on a fixed sample of `test`. Each rule is the one of its kind that errs least on `train`."""
    figures = {}
    for name, cases_of, keywords in (
        ("finished", _ends, last_word_rule),
        ("interrupts", _floor, back_channel_rule),
        ("interrupts_against_all_feedback", _more_than_feedback, back_channel_rule),
    ):
        asked = cases_of(test)
        asked = random.Random(0).sample(asked, min(len(asked), _SAMPLE))
        lessons = [(_words(case.turn), bool(case.expected)) for case in cases_of(train)]
        rules = {"word_count": word_count_rule(lessons), "keyword_list": keywords(lessons)}
        decided = {"model": signals.decisions(model, asked)}
        decided |= {kind: [rule(_words(case.turn)) for case in asked] for kind, rule in rules.items()}
        figures[name] = {
            f"{kind}_errors": percent(
                sum(each != case.expected for each, case in zip(found, asked, strict=True)), len(asked)
            )
            for kind, found in decided.items()
        } | {"rows": len(asked)}
    return figures


def _words(turn: Example) -> Words:
    return tuple(" ".join(turn.segments).split())


def _floor(turns: Sequence[Example]) -> list[Case]:
    return signals.cases(turns, "interrupts")


def _more_than_feedback(turns: Sequence[Example]) -> list[Case]:
    return _floor([turn._replace(signals={"interrupts": turn.signals["says_more"]}) for turn in turns])


def _ends(turns: Sequence[Example]) -> list[Case]:
    """Each turn that ends in a whole unit, and the same turn cut at a random place inside a unit."""
    rng, pairs = random.Random(0), []
    for turn in turns:
        words, ends = _words(turn), set(accumulate(len(segment.split()) for segment in turn.segments))
        if turn.signals["finished"] and (inside := [at for at in range(1, len(words)) if at not in ends]):
            prefix = " ".join(words[: rng.choice(inside)])
            pairs += [turn, turn._replace(segments=(prefix,), signals={"finished": False})]
    return signals.cases(pairs, "finished")


def _errors(rule: Rule, lessons: Counter[tuple[Words, bool]]) -> int:
    return sum(count for (words, expected), count in lessons.items() if rule(words) != expected)


def word_count_rule(lessons: Lessons) -> Rule:
    """True from some number of words on."""
    counts = Counter((len(words), expected) for words, expected in lessons)
    least = min(range(40), key=lambda least: sum(n for (size, true), n in counts.items() if (size >= least) != true))
    return lambda words: len(words) >= least


def last_word_rule(lessons: Lessons) -> Rule:
    """Finished, unless the last word is listed: it is one that ends more cut-off turns than whole ones."""
    counts = Counter((words[-1], finished) for words, finished in lessons)
    listed = {word for word, _ in counts if counts[word, False] > counts[word, True] + 1}
    return lambda words: words[-1] not in listed


def back_channel_rule(lessons: Lessons) -> Rule:
    """Interrupts, unless every word is listed. A common back-channel word is listed if that saves errors."""
    common = Counter(word for words, interrupts in lessons if not interrupts for word in words).most_common(50)
    candidates = {word for word, _ in common}
    reachable = Counter(lesson for lesson in lessons if candidates.issuperset(lesson[0]))
    listed: set[str] = set()

    def rule(words: Words) -> bool:
        return not listed.issuperset(words)

    for word, _ in common:
        before = _errors(rule, reachable)
        listed.add(word)
        if _errors(rule, reachable) >= before:
            listed.remove(word)
    return rule
