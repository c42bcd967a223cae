"""Two servers behind HAProxy, and what can go wrong with them. The second has two workers."""

import os
import shutil
import signal
import socket
import subprocess

from midas_server.model.manifest import SHIPPED, Manifest, PromptContext
from tests.conftest import Server, eventually, free_port
from tests.server.events import metric

HAPROXY = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")

#: The shipped model, and the one that `write_next_model` makes.
MODELS = ("midas", "next")
_WORKERS = (1, 2)
_HAPROXY = """\
global
    nbthread 1
    maxconn 400
defaults
    timeout connect 2s
    timeout client 10m
    timeout server 10m
    option redispatch 1
    option httpchk GET /readyz
    balance roundrobin
    default-server check inter 200ms rise 1 fall 2
    timeout check 10s
"""


def write_next_model(folder):
    """The shipped weights with less context and a lower bar for a second act, so that its results differ."""
    shutil.copytree(SHIPPED, folder, dirs_exist_ok=True)
    shipped = Manifest.read(SHIPPED)
    thresholds = shipped.thresholds.model_copy(update={"second_act": 0.25})
    changes = {"name": MODELS[1], "context": PromptContext(words=6), "thresholds": thresholds}
    shipped.model_copy(update=changes).write(folder)
    return folder


class Fleet:
    faults = ("server_killed", "worker_killed", "rolling_restart", "model_upgrade")

    def __init__(self, new_folder, running, redis_url, next_model):
        self._new_folder, self._running, self._url, self._next_model = new_folder, running, redis_url, next_model
        self.models = MODELS[:1]
        """Those that may be answering now."""
        self._ports = [(free_port(), free_port()) for _ in _WORKERS]
        self._servers = [self._start(slot) for slot in range(len(_WORKERS))]
        self.addresses = start_balancer(new_folder(), running, self._ports)

    def server_killed(self, chance):
        slot = chance.randrange(len(self._servers))
        self._servers[slot].kill()
        self._servers[slot] = self._start(slot)

    def worker_killed(self, chance):
        server = self._servers[-1]
        workers = _workers(server)
        os.kill(chance.choice(workers), signal.SIGKILL)
        eventually(lambda: len(set(_workers(server)) - set(workers)) == 1)
        eventually(lambda: metric(server, "midas_ready") == len(workers), 90)

    def rolling_restart(self, chance):
        for slot, server in enumerate(self._servers):
            assert server.stop() == 0, server.log()
            self._servers[slot] = self._start(slot)

    def model_upgrade(self, chance):
        """To the other model, so the next time it is a rollback."""
        self.models = (*self.models, *(each for each in MODELS if each not in self.models))
        self.rolling_restart(chance)
        self.models = self.models[-1:]

    def _start(self, slot):
        port, probes = self._ports[slot]
        server = Server(
            self._new_folder(),
            *("--listen", f"127.0.0.1:{port}", "--metrics-listen", f"127.0.0.1:{probes}", "--redis", self._url),
            *("--workers", _WORKERS[slot], "--drain-delay", 0.5, "--device", "cpu"),
            *("--max-delay-ms", 0),  # starting servers takes the CPUs, and overload has a run of its own
            *(("--model", self._next_model) if self.models[-1] != MODELS[0] else ()),
        )
        self._running.callback(server.kill)
        return server


def start_balancer(folder, running, ports):
    """Two addresses for these (gRPC, probe) ports: one balances TCP connections, and the other HTTP/2 streams."""
    config, fronts = _HAPROXY, (free_port(), free_port())
    for front, mode, protocol in zip(fronts, ("tcp", "http"), ("", "proto h2"), strict=True):
        config += f"listen {mode}\n    mode {mode}\n    bind 127.0.0.1:{front} {protocol}\n"
        for port, probes in ports:
            config += f"    server s{port} 127.0.0.1:{port} {protocol} port {probes} check-proto h1\n"
    (folder / "haproxy.cfg").write_text(config)
    with (folder / "haproxy.log").open("w") as log:
        process = running.enter_context(subprocess.Popen([HAPROXY, "-f", folder / "haproxy.cfg"], stderr=log))
    running.callback(process.kill)

    def listening():
        assert process.poll() is None, (folder / "haproxy.log").read_text()
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", fronts[-1]))

    eventually(listening)
    return [f"127.0.0.1:{front}" for front in fronts]


def _workers(server):
    """Those that the supervisor has started and not seen die."""
    events = [each for each in server.events() if "worker" in each]
    dead = {each["worker"] for each in events if "exit_code" in each}
    return [each["worker"] for each in events if each["worker"] not in dead]
