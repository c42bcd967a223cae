"""Whole conversations, tagged as a stream would tag them or, by a model with its own tag set, in both directions."""

import asyncio
from collections.abc import Hashable, Iterable, Sequence

from midas import InvalidInputError, Turn
from midas.conversation import Utterance
from midas.speech import spoken
from midas_server import whole
from midas_server.engine import Engine, Priority
from midas_server.history import BACK_CHANNEL, SEGMENTS, rejoined, wants_no_floor
from midas_server.model.context import BOT, ROLES, Said, known_as
from midas_server.model.model import Job, Model
from midas_server.model.window import Reading, finished
from midas_server.model.words import normalise

#: Characters of text in one call to the model, which bounds its scratch memory.
_BATCH_BUDGET = 40_000

#: A result for each turn: None for the bot's.
Tagged = list[Turn | None]


def role(model: Model, speaker: str) -> str:
    """The model's own name for a speaker."""
    known = model.manifest.speakers
    if speaker in known:
        return speaker
    if model.windowed:
        return known_as(speaker, known)
    names = {name: side for name, side in ROLES.items() if side in known} | {name.lower(): name for name in known}
    if found := names.get(speaker.strip().lower()):
        return found
    raise InvalidInputError(f"the model doesn't know this speaker; it knows {', '.join(sorted(names))}")


class Conversation:
    """One conversation being tagged: run `jobs()`, `accept` their results, and repeat until there are no jobs.

    Making one checks its speakers.
    """

    def __init__(
        self, model: Model, turns: Sequence[Utterance], all_scores: bool = False, scope: Hashable = ""
    ) -> None:
        self.tagged: Tagged = [None] * len(turns)
        self._model, self._all_scores, self._scope = model, all_scores, scope
        self.turns = turns
        self._turns: list[tuple[str, Utterance]] = []
        for number, turn in enumerate(turns, 1):
            try:
                self._turns.append((role(model, turn.speaker), turn))
            except InvalidInputError as error:
                raise InvalidInputError(f"turn {number}: {error}") from None
        self._history: list[Said] = []
        self._context: tuple[Said, ...] = ()
        self._next = 0
        self._asked: list[int] = []
        self._undecided = False

    def jobs(self) -> list[Job]:
        """The next turns whose context is known. They stop at speech over the bot, which may be a back-channel."""
        jobs: list[Job] = []
        self._asked = []
        while self._next < len(self._turns) and not self._undecided:
            speaker, turn = self._turns[self._next]
            if speaker == BOT:
                self._remember(BOT, spoken(turn.text))
            else:
                context = self._context = self._context or self._model.context(rejoined(self._history))
                text = ((turn.text, 1.0),)
                jobs.append(Job(text, context, turn.segments, speaker, turn.over_bot, self._all_scores, self._scope))
                self._asked.append(self._next)
                self._undecided = turn.over_bot
                if not turn.over_bot:
                    self._remember(speaker, turn.text)
            self._next += 1
        return jobs

    def accept(self, results: Iterable[Turn]) -> None:
        for index, result in zip(self._asked, results, strict=True):
            self.tagged[index] = result
            if result.over_bot and result.signals and wants_no_floor(result.signals.interrupts):
                self._keep(BACK_CHANNEL)
            elif result.over_bot:
                self._remember(self._turns[index][0], result.text)
        self._undecided = False

    def decoded(self, reading: Reading | None) -> Tagged:
        """A model with a window needs no jobs: it reads the conversation whole."""
        return whole.tagged(self._model, self.turns, reading, self._all_scores)

    def _remember(self, speaker: str, text: str) -> None:
        if normalise(text):
            self._keep(Said(speaker, text))

    def _keep(self, latest: Said) -> None:
        """Like a session, keep a bounded window and, however old, the bot's latest utterance."""
        history, self._context = self._history, ()
        history.append(latest)
        if len(history) > SEGMENTS:
            del history[0 if any(said.speaker == BOT for said in history[1:]) or history[0].speaker != BOT else 1]


def tag(model: Model, conversations: Sequence[Conversation]) -> list[Tagged]:
    """Tag on this thread, in large batches across the conversations."""
    if model.windowed:
        readings = finished(whole.read(model, [each.turns for each in conversations]))
        return list(map(Conversation.decoded, conversations, readings))
    unfinished = conversations
    while asked := [(each, jobs) for each in unfinished if (jobs := each.jobs())]:
        results = (turn for batch in _batches(job for _, jobs in asked for job in jobs) for turn in model.tag(batch))
        for each, jobs in asked:
            each.accept([next(results) for _ in jobs])
        unfinished = [each for each, _ in asked]
    return [each.tagged for each in conversations]


async def tag_on(engine: Engine, model: Model, conversations: Sequence[Conversation]) -> list[Tagged]:
    """Tag behind the engine's live turns. Cancelling this skips the work that has not started."""
    if model.windowed:
        readings = await engine.run(whole.read(model, [each.turns for each in conversations]))
        return await asyncio.to_thread(list, map(Conversation.decoded, conversations, readings))

    async def finish(conversation: Conversation) -> Tagged:
        while jobs := conversation.jobs():
            conversation.accept(await asyncio.gather(*(engine.submit(model, job, Priority.BULK) for job in jobs)))
        return conversation.tagged

    return await asyncio.gather(*map(finish, conversations))


def _batches(jobs: Iterable[Job]) -> Iterable[list[Job]]:
    batch: list[Job] = []
    left = _BATCH_BUDGET
    for job in jobs:
        if left <= 0:
            yield batch
            batch, left = [], _BATCH_BUDGET
        batch.append(job)
        left -= 8 + len(job.alternatives[0][0])
    yield batch
