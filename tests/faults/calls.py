"""Scripted calls, played through the SDK."""

import asyncio
import time
from dataclasses import dataclass, field

from midas import MidasError, Turn
from midas_client.load import builtin_conversations


def scripts(count, chance):
    """Lists of (the bot's words, the user's). The longest outgrow the stored window."""
    conversations = iter(builtin_conversations(6 * count, chance.getrandbits(32)))
    joined = [[turn.text for _ in range(chance.randint(1, 6)) for turn in next(conversations)] for _ in range(count)]
    return [tuple(zip(texts[::2], texts[1::2], strict=True)) for texts in joined]


@dataclass(eq=False)
class Call:
    id: str
    script: tuple
    unary: bool = False
    sent: int = 0
    results: list[Turn] = field(default_factory=list)
    models: list[set[str]] = field(default_factory=list)
    """For each result, the models that may have given it."""
    times: list[tuple[float, float]] = field(default_factory=list)
    """For each result, when it was asked for and when it came."""
    error: MidasError | None = None
    stray_finals: int = 0
    reconnects: int = 0
    closing: tuple[float, float] = (0, 0)
    """When a stream's close began and ended. No client is left to repair the write that it makes."""


async def play(client, call, pause, serving, **options):
    """`pause()` is awaited between events. `serving()` names the models that may answer."""

    async def turn(ask, *arguments, **settings):
        models, asked = set(serving()), time.monotonic()
        call.sent += 1
        call.results.append(await ask(*arguments, **settings))
        call.models.append(models | set(serving()))
        call.times.append((asked, time.monotonic()))

    try:
        if call.unary:
            for number, (bot, user) in enumerate(call.script):
                await pause()
                await turn(client.tag_turn, call.id, user, bot, str(number))
        else:
            async with client.session(call.id, "create", **options) as session:
                for bot, user in call.script:
                    # A fault may find a turn with a committed fragment and an open tail.
                    first, _, rest = user.partition(" ")
                    session.bot(bot)
                    session.commit(first)
                    session.interim(rest[: len(rest) // 2])
                    await pause()
                    await turn(session.user, rest)
                since = time.monotonic()
            call.closing = (since, time.monotonic())
            call.stray_finals, call.reconnects = session.counts.stray_finals, session.counts.reconnects
    except MidasError as error:
        call.error = error


async def undisturbed(client, scripts, model):
    """Each script's results, with every score."""
    calls = [Call(f"{model}-{number}", script) for number, script in enumerate(scripts)]
    for start in range(0, len(calls), 50):
        some = calls[start : start + 50]
        await asyncio.gather(
            *[play(client, call, lambda: asyncio.sleep(0), list, model=model, all_scores=True) for call in some]
        )
    assert not [call.error for call in calls if call.error]
    return {call.script: call.results for call in calls}
