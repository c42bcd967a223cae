"""Starts the server: in this process, or as several workers that share its port and are replaced when they die."""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import NamedTuple

from midas import InvalidInputError, MidasError
from midas_server import logs
from midas_server.config import Address, Config

log = logging.getLogger("midas")

#: Seconds between starts of a worker that keeps dying.
_RESTART_PAUSE = 1.0


def serve(config: Config) -> None:
    logs.configure(config.log_level, config.log_format == "json")
    with ExitStack() as held:
        shared = config.workers > 1
        listen = _reserve(config.listen, shared, held)
        metrics_listen = config.metrics_listen and _reserve(config.metrics_listen, shared, held)
        config = replace(config, listen=listen, metrics_listen=metrics_listen)
        if shared:
            folder = held.enter_context(tempfile.TemporaryDirectory(prefix="midas-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            _Supervisor(config).run()
        else:
            _run(config, lambda: _announce(config))


def _run(config: Config, on_ready: Callable[[], object], replacement: bool = False) -> None:
    # NumPy's BLAS would start a thread for each of the machine's CPUs, however few the container has.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from midas_server import server

    server.run(config, on_ready, replacement)


def _announce(config: Config) -> None:
    details = {"address": config.listen, "workers": config.workers, "store": "redis" if config.redis else "memory"}
    if config.metrics_listen:
        details["metrics"] = config.metrics_listen
    if config.insecure:
        log.warning("--insecure: anyone who can reach this port may be able to read sessions")
    log.info("listening on %s", config.listen, extra={name: str(value) for name, value in details.items()})


def _reserve(address: Address, shared: bool, held: ExitStack) -> Address:
    """Bind without listening. This refuses a taken port, settles port 0, and keeps other servers off a shared one."""
    try:
        reserved = held.enter_context(socket.socket(address.family))
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(address)
    except OSError as error:
        raise InvalidInputError(f"can't listen on {address}: {error.strerror}; choose another address") from None
    address = address._replace(port=reserved.getsockname()[1])
    if shared:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    else:
        reserved.close()
    return address


class _Worker(NamedTuple):
    process: BaseProcess
    reports: Connection
    started: float


class _Supervisor:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._workers: dict[int, _Worker] = {}
        self._stopping = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        try:
            for worker in [self._start(replacement=False) for _ in range(self._config.workers)]:
                if (trouble := _report(worker)) and not self._stopping:
                    raise MidasError(trouble)
            if not self._stopping:
                _announce(self._config)
            while not self._stopping:
                for sentinel in wait(list(self._workers), timeout=0.5):
                    self._replace(self._workers.pop(sentinel))  # type: ignore[arg-type]
        finally:
            self._stop()
            deadline = time.monotonic() + self._config.drain_delay + self._config.drain_seconds + 10
            for worker in self._workers.values():
                worker.process.join(max(0, deadline - time.monotonic()))
                worker.process.kill()

    def _start(self, replacement: bool) -> _Worker:
        context = multiprocessing.get_context("spawn")  # CTranslate2 and gRPC are not fork-safe
        reports, report = context.Pipe(duplex=False)
        process = context.Process(target=_work, args=(self._config, report, replacement), name="midas-worker")
        process.start()
        report.close()
        worker = self._workers[process.sentinel] = _Worker(process, reports, time.monotonic())
        log.info("worker started", extra={"worker": process.pid})
        return worker

    def _replace(self, dead: _Worker) -> None:
        from prometheus_client.multiprocess import mark_process_dead

        dead.process.join()
        mark_process_dead(dead.process.pid)  # type: ignore[no-untyped-call]
        if not self._stopping:
            details = {"worker": dead.process.pid, "exit_code": dead.process.exitcode, "cause": _report(dead)}
            log.error("worker died", extra=details)
            time.sleep(max(0, dead.started + _RESTART_PAUSE - time.monotonic()))
            self._start(replacement=True)

    def _stop(self, number: int = 0, frame: FrameType | None = None) -> None:
        self._stopping = True
        for worker in list(self._workers.values()):
            worker.process.terminate()


def _report(worker: _Worker) -> str:
    """Wait for the worker's word: nothing if it is ready, or why not."""
    try:
        return str(worker.reports.recv())
    except EOFError:
        return "a worker ended without a word"


def _work(config: Config, report: Connection, replacement: bool) -> None:
    logs.configure(config.log_level, config.log_format == "json")
    threading.Thread(target=_follow_parent, daemon=True).start()
    try:
        with suppress(KeyboardInterrupt):
            _run(config, lambda: report.send(""), replacement)
    except MidasError as error:
        report.send(str(error))


def _follow_parent() -> None:
    """A worker must not keep the port once its supervisor has been killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
