"""Calls go on without a break while faults follow each other, for each layout of Redis in turn."""

import asyncio
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

from midas import SessionNotFoundError
from midas_client import AsyncClient, Client
from midas_server.model.manifest import SHIPPED, Manifest
from tests.conftest import Server
from tests.faults import callers
from tests.faults.calls import Call, play, scripts, undisturbed
from tests.faults.fleet import MODELS, Fleet, write_next_model
from tests.faults.ledger import Ledger
from tests.faults.stores import LAYOUTS

FAULTS = sorted({*Fleet.faults, *callers.FAULTS, *(fault for each in LAYOUTS.values() for fault in each.faults)})
#: Seconds that a caller waits. A failover on a busy machine can outlast the SDK's default.
_TIMEOUT = 30
_UNARY_SHARE = 0.1


class Run:
    """`pause` is the mean time between a call's turns, and `outage` is how long Redis stays away."""

    def __init__(self, folder, seed, calls, pause=0.3, outage=2.0):
        self._folder, self._seed, self._calls, self._pause, self._outage = folder, seed, calls, pause, outage
        self._scripts = scripts(calls, random.Random(seed))
        self._next_model = write_next_model(self._new_folder())
        server = Server(self._new_folder(), "--model", self._next_model, "--max-delay-ms", 0, "--device", "cpu")
        try:
            self._references = asyncio.run(self._undisturbed(server.address))
        finally:
            server.kill()
        manifests = map(Manifest.read, (SHIPPED, self._next_model))
        self.ledger = Ledger(self._references, {each.name: each.thresholds.second_act for each in manifests})

    def through(self, layout, turns, only=FAULTS):
        """Until each fault has happened once, and this many turns were sent."""
        chance = random.Random(f"{self._seed} {layout}")
        with ExitStack() as running:
            store = LAYOUTS[layout](self._new_folder, running, self.ledger.lossy, self._outage)
            fleet = Fleet(self._new_folder, running, store.url, self._next_model)
            clients = [running.enter_context(_Client(address)) for address in fleet.addresses]
            faults = {name: getattr(part, name) for part in (store, fleet) for name in part.faults}
            faults |= {name: partial(getattr(callers, name), clients, store) for name in callers.FAULTS}
            faults = {name: fault for name, fault in faults.items() if name in only}
            if faults:
                asyncio.run(self._disturb(layout, fleet, faults, self.ledger.counts["turns_sent"] + turns, chance))

    async def _disturb(self, layout, fleet, faults, goal, chance):
        ledger, finished, sound, stop = self.ledger, [], [], asyncio.Event()
        tcp, http2 = (AsyncClient(address, timeout=_TIMEOUT) for address in fleet.addresses)

        async def keep_calling(line):
            own = random.Random(f"{self._seed} {layout} {line}")
            for number in count():
                if stop.is_set():
                    return
                call = Call(f"{line}-{number}", own.choice(self._scripts), own.random() < _UNARY_SHARE)
                pause = lambda: asyncio.sleep(0 if stop.is_set() else own.uniform(0, 2 * self._pause))  # noqa: E731
                await play(own.choice((tcp, http2)), call, pause, lambda: fleet.models)
                ledger.check_results(call)
                if call.error:
                    await asyncio.sleep(self._pause)
                else:
                    finished.append(call)

        async def audit(calls):
            """Gives those whose history is right."""
            pending, right = calls[:], []
            calls.clear()

            async def read():
                while pending:
                    call = pending.pop()
                    try:
                        history = (await tcp.get_session(call.id)).history
                    except SessionNotFoundError:
                        history = []
                    if ledger.check_history(call, history):
                        right.append(call)

            await asyncio.gather(*[read() for _ in range(16)])
            return right

        async with tcp, http2, asyncio.TaskGroup() as lines:
            callers = [lines.create_task(keep_calling(line)) for line in range(self._calls)]
            for number, name in enumerate(_rounds(list(faults), chance)):
                if number >= len(faults) and ledger.counts["turns_sent"] >= goal:
                    break
                await asyncio.sleep(chance.uniform(0.25, 0.75) * self._outage)
                sound += await audit(finished)
                if name == "redis_restarted_empty":  # the last chance to look at them again
                    await audit(sound)
                started = time.monotonic()
                await asyncio.to_thread(faults[name], random.Random(chance.random()))
                ledger.faults[f"{layout}: {name}"] += 1
                took, sent = time.monotonic() - started, ledger.counts["turns_sent"]
                print(f"{layout}: {name}, {took:.1f} s; {sent} turns; {ledger.report()['failures']}", file=sys.stderr)
            stop.set()
            await asyncio.gather(*callers)
            await audit(sound + finished)

    async def _undisturbed(self, address):
        async with AsyncClient(address, timeout=_TIMEOUT) as client:
            return {model: await undisturbed(client, self._scripts, model) for model in MODELS}

    def _new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._folder))


class _Client(Client):
    def __init__(self, address):
        super().__init__(address, timeout=_TIMEOUT)
        self.address = address


def _rounds(names, chance):
    while True:
        yield from chance.sample(names, len(names))
