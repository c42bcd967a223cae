"""Real processes for tests: redis-server and `midas serve`, on ports that the system picks."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest
import redis


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=30):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


class Redis:
    """`url`, `client`, `kill()`, `start()` (again, on the same port and empty), `freeze()` and `thaw()`."""

    def __init__(self, folder, *arguments):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)
        options = ["--port", self.port, "--bind", "127.0.0.1", "--save", "", "--dir", folder]
        # A configuration file, if there is one, has to come first.
        self._command = ["redis-server", *map(str, [*arguments, *options])]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(self._listening)

    def _listening(self):
        assert self.process.poll() is None, "redis-server did not start"
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Server:
    """`midas serve`, ready: `address`, `process`, `log()`, `kill()`, `stop()`. Its own `--listen` overrides port 0."""

    def __init__(self, folder, *arguments, env=None):
        self._log = folder / "serve.log"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("MIDAS_")}
        command = [sys.executable, "-c", "from midas_server.cli import main; main()", "serve"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--listen", "127.0.0.1:0", *map(str, arguments)],
                stderr=log,
                env=inherited | (env or {}),
                start_new_session=True,
            )
        try:
            ready = eventually(self._ready, 90)
        except BaseException:
            self.kill()
            raise
        self.address, self.metrics = ready["address"], ready.get("metrics")

    def _ready(self):
        assert self.process.poll() is None, f"midas serve ended: {self.log()}"
        return next((each for each in self.events() if "address" in each), None)

    def log(self):
        return self._log.read_text()

    def events(self):
        return [json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{")]

    def kill(self):
        """kill -9, workers included."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(60)


def _starter(kind, tmp_path_factory):
    with ExitStack() as running:

        def start(*arguments, **settings):
            started = kind(tmp_path_factory.mktemp(kind.__name__), *arguments, **settings)
            running.callback(started.kill)
            return started

        yield start


@pytest.fixture
def start_redis(tmp_path_factory):
    """`start_redis(*redis_server_arguments)` gives a `Redis` for this test alone."""
    yield from _starter(Redis, tmp_path_factory)


@pytest.fixture
def start_server(tmp_path_factory):
    """`start_server(*serve_arguments, env=None)` gives a `Server` for this test alone."""
    yield from _starter(Server, tmp_path_factory)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """A `Redis` that all tests share: don't kill or flush it."""
    shared = Redis(tmp_path_factory.mktemp("redis"))
    yield shared
    shared.kill()


@pytest.fixture(scope="session")
def server(tmp_path_factory, redis_server):
    """A `Server` on `redis_server` that all tests share: use session ids of your own."""
    shared = Server(tmp_path_factory.mktemp("server"), "--redis", redis_server.url, "--metrics-listen", "127.0.0.1:0")
    yield shared
    shared.kill()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder of NAME.pem and NAME.key: `ca`, and from it `server` (localhost and 127.0.0.1), `alice` and `bob`."""
    folder = tmp_path_factory.mktemp("certificates")

    def issue(name, *arguments):
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        files = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run([*new.split(), *files.split(), *arguments], cwd=folder, check=True, capture_output=True)

    issue("ca", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("server", *signed, "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1")
    issue("alice", *signed)
    issue("bob", *signed)
    return folder
