"""Lets one test drive `Client` and `AsyncClient` alike: the first runs each call in a thread."""

import asyncio
import uuid

import pytest

from midas_client import AsyncClient, Client, Session


class Threaded:
    def __init__(self, wrapped):
        self._wrapped = wrapped

    def __getattr__(self, name):
        found = getattr(self._wrapped, name)
        if not callable(found):
            return found

        async def call(*arguments, **settings):
            result = await asyncio.to_thread(found, *arguments, **settings)
            return Threaded(result) if isinstance(result, Session) else result

        return call

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        await asyncio.to_thread(self._wrapped.__exit__, *error)


def threaded_client(*arguments, **settings):
    return Threaded(Client(*arguments, **settings))


both = pytest.mark.parametrize("connect", [threaded_client, AsyncClient], ids=["sync", "asyncio"])


def new_id():
    return uuid.uuid4().hex


async def soon(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def history(client, id):
    return [each.text for each in (await client.get_session(id)).history]
