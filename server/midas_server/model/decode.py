"""From scores to acts and signals, for serving and evaluation alike."""

import math
from collections.abc import Sequence

import numpy as np

from midas import Answer, ScoredAct, Signals
from midas.scheme import compatible, priority
from midas_server.model.manifest import Thresholds
from midas_server.model.vocabulary import Floats

ANSWERS = tuple(Answer)
#: The yes/no outputs that follow the answers' logits. A bare "stop" ends the talk only if the bot is silent.
FLAGS = ("interrupts", "finished", "ending", "ending_over_bot")
SIGNAL_OUTPUTS = len(ANSWERS) + len(FLAGS)


def acts(scores: Sequence[float], labels: Sequence[str], thresholds: Thresholds) -> list[ScoredAct]:
    """The best act and, if it scores enough, the best one that may stand beside it, in priority order."""
    floor = max(scores) * thresholds.second_act
    close = [ScoredAct(label, score) for label, score in zip(labels, scores, strict=True) if score >= floor]
    if len(close) == 1:
        return close
    first, *rest = sorted(close, key=lambda scored: -scored.score)
    chosen = [first, *(scored for scored in rest if compatible(first.act, scored.act))][:2]
    return sorted(chosen, key=lambda scored: priority(scored.act, scored.score))


def label(scores: Sequence[float], labels: Sequence[str]) -> list[ScoredAct]:
    """The one label of a model with its own tag set."""
    best = max(scores)
    return [ScoredAct(labels[scores.index(best)], best)]


def softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    chances: Floats = odds / odds.sum(-1, keepdims=True)
    return chances


def marginals(emissions: Floats, transitions: Floats) -> Floats:
    """Each label's probability at each utterance, under a linear-chain CRF with `transitions[before, after]`.

    The likeliest label at each place makes fewer errors, on average, than the likeliest path, and it has a score.
    """
    own, links = softmax(emissions).astype(np.float64), np.exp(transitions, dtype=np.float64)
    before, after = own.copy(), np.ones_like(own)
    for at in range(1, len(own)):
        before[at] = (odds := before[at - 1] @ links * own[at]) / odds.sum()
        after[-1 - at] = (odds := links @ (own[-at] * after[-at])) / odds.sum()
    both = before * after
    chances: Floats = (both / both.sum(-1, keepdims=True)).astype(np.float32)
    return chances


def signals(alternatives: Sequence[tuple[Sequence[float], float]], over_bot: bool, thresholds: Thresholds) -> Signals:
    """A turn's signals from each alternative's signal logits and weight."""
    mixed = [0.0] * SIGNAL_OUTPUTS
    voiced = set()
    for logits, weight in alternatives:
        odds = [math.exp(logit) for logit in logits]
        answers, flags = odds[: len(ANSWERS)], odds[len(ANSWERS) :]
        total = sum(answers)
        chances = [each / total for each in answers] + [each / (1 + each) for each in flags]
        mixed = [min(1.0, so_far + weight * chance) for so_far, chance in zip(mixed, chances, strict=True)]
        if weight >= thresholds.dissent:
            voiced.add(ANSWERS[answers.index(max(answers))])
    *scores, interrupts, finished, ending, ending_over_bot = mixed
    answer = _answer(scores, len(voiced - {Answer.NONE}) > 1, thresholds)
    by_answer: dict[str, float] = dict(zip(ANSWERS, scores, strict=True))
    return Signals(answer, by_answer, interrupts, finished, ending_over_bot if over_bot else ending)


def _answer(scores: list[float], disputed: bool, thresholds: Thresholds) -> Answer:
    *_, second, best = sorted(scores)
    answer = ANSWERS[scores.index(best)]
    doubtful = disputed or best - second < thresholds.margin or (answer is Answer.YES and best < thresholds.yes)
    return Answer.UNSURE if doubtful and answer in (Answer.YES, Answer.NO) else answer
