"""What the Pipecat and LiveKit tests share."""

import asyncio

PLANS = "The standard plan covers two lines and you can add a third for ten dollars a month with no contract."
QUESTION = "That table is free on Thursday at seven and it is by the window. Shall I book it?"
#: The scripted voices speak this many characters a second.
PACE = 15
#: A busy machine must not make a test fall back, and only the tests of waiting wait.
OPTIONS = {"timeout": 30, "max_pause": 0, "max_hold": 0}


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value
