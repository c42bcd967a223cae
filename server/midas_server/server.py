"""One serving process, from loading its models to the end of its drain."""

import asyncio
import gc
import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from midas import InvalidInputError, UnauthenticatedError, UnavailableError
from midas.v1.dialog_acts_pb2_grpc import add_DialogActsServicer_to_server
from midas_server import metrics
from midas_server.auth import Authenticator, Keys, Tls
from midas_server.config import Config
from midas_server.cpus import usable_cpus
from midas_server.engine import Priority
from midas_server.limits import MESSAGE_BYTES
from midas_server.models import Models
from midas_server.probes import Probes
from midas_server.service import NAME, Service
from midas_server.sessions import Sessions
from midas_server.stores import Store
from midas_server.stores.memory import MemoryStore
from midas_server.tracing import Tracer

log = logging.getLogger("midas")

#: Seconds between looks at the event loop's lag, and how many looks make a period of the other chores.
_TICK, _PERIOD = 0.1, 5
#: More threads than this only wait for each other on a model this small.
_MOST_THREADS = 4

_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    ("grpc.enable_channelz", 0),
    ("grpc.keepalive_time_ms", 20_000),  # finds clients that have vanished
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    # A window that grows with the bandwidth lets each client park megabytes in a stream that is not being read.
    ("grpc.http2.bdp_probe", 0),
    # gRPC cancels calls that Python has not yet accepted past these, which a wave of reconnects would reach.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
]


def run(config: Config, on_ready: Callable[[], object], replacement: bool = False) -> None:
    """Serve until SIGTERM or SIGINT. A worker that replaces another starts even if Redis is away."""
    if sys.platform == "win32":
        asyncio.run(_Server(config).serve(on_ready, replacement))
    else:
        import uvloop

        uvloop.run(_Server(config).serve(on_ready, replacement))


class _Server:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._keys = Keys(config.api_keys, config.api_keys_file) if config.has_keys else None
        self._tls = (
            Tls(config.tls_cert, config.tls_key, config.tls_client_ca) if config.tls_cert and config.tls_key else None
        )
        self._tracer = Tracer(config.otlp_endpoint) if config.otlp_endpoint else None
        self._health = health.aio.HealthServicer()
        self._probes = Probes()

    async def serve(self, on_ready: Callable[[], object], replacement: bool) -> None:
        config, loop, stop = self._config, asyncio.get_running_loop(), asyncio.Event()
        store = await self._open_store(check=not replacement)
        # One CPU of each worker's share is for its event loop.
        threads = config.threads or min(_MOST_THREADS, max(1, usable_cpus() // config.workers - 1))
        models = Models(config.model, config.device, threads)
        sessions = Sessions(models, store, config.limits, config.shared_cache, config.max_delay_ms / 1000)
        await sessions.warm_up()
        service = Service(sessions, Authenticator(self._keys, self._tls), self._tracer)
        server = self._listen(service)
        await server.start()
        if config.metrics_listen:
            self._probes.listen(config.metrics_listen, shared=config.workers > 1)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        chores = asyncio.create_task(self._chores(sessions, service, store))
        await self._health.set("liveness", health_pb2.HealthCheckResponse.SERVING)
        await self._set_ready(True)
        # What is loaded stays for good. Most later objects die by reference count, so collect them seldom.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        on_ready()
        await stop.wait()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C skips the drain
        await self._drain(server, service)
        await sessions.close(_shutting_down())
        chores.cancel()
        if self._tracer:
            self._tracer.close()
        log.info("stopped", extra={"unstored_sessions": len(sessions.writer.waiting)})

    async def _open_store(self, check: bool) -> Store:
        config = self._config
        if not config.redis:
            return MemoryStore(config.session_ttl, config.limits)
        from midas_server.stores.redis import RedisStore

        store = RedisStore(config.redis, config.session_ttl)
        try:
            if check:
                await store.check()
        except UnavailableError:
            await store.close()
            raise
        return store

    def _listen(self, service: Service) -> grpc.aio.Server:
        config = self._config
        server = grpc.aio.server(options=[*_OPTIONS, ("grpc.so_reuseport", int(config.workers > 1))])
        add_DialogActsServicer_to_server(service, server)  # type: ignore[arg-type]
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection([NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        try:
            if self._tls:
                server.add_secure_port(str(config.listen), self._tls.credentials())
            else:
                server.add_insecure_port(str(config.listen))
        except RuntimeError:
            raise InvalidInputError(f"can't listen on {config.listen}: the port is taken") from None
        return server

    async def _set_ready(self, ready: bool) -> None:
        self._probes.ready = ready
        metrics.READY.set(ready)
        statuses = health_pb2.HealthCheckResponse
        for name in ("", NAME):
            await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def _drain(self, server: grpc.aio.Server, service: Service) -> None:
        """Fail readiness, give balancers time to see it, tell clients to move, and serve them until they have."""
        config = self._config
        log.info("draining", extra={"streams": len(service.streams)})
        await self._set_ready(False)
        await asyncio.sleep(config.drain_delay)
        service.draining = True
        stopped = asyncio.create_task(server.stop(config.drain_seconds + 2))
        await asyncio.sleep(0)  # the port closes first, so that no client moves back here
        for stream in list(service.streams):
            stream.go_away()
        with suppress(TimeoutError):
            async with asyncio.timeout(config.drain_seconds):
                await service.idle()
        for stream in list(service.streams):
            stream.end(_shutting_down())
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await service.idle()
        # What is left are health watchers, and clients that don't read.
        await asyncio.wait([stopped], timeout=0.2)
        await server.stop(0)

    async def _chores(self, sessions: Sessions, service: Service, store: Store) -> None:
        while True:
            for _ in range(_PERIOD):
                due = time.monotonic() + _TICK
                await asyncio.sleep(_TICK)
                now = self._probes.beat = time.monotonic()
                metrics.LOOP_SECONDS.observe(lag := max(0.0, now - due))
                sessions.overload.observe_lag(lag)
            sessions.overload.end_period()
            metrics.STREAMS.set(len(service.streams))
            metrics.UNSTORED.set(len(sessions.writer.waiting))
            for priority in Priority:
                metrics.QUEUE_DEPTH.labels(priority.name.lower()).set(sessions.engine.depth(priority))
            if isinstance(store, MemoryStore):
                store.expire()
            revoked = self._keys.reload() if self._keys else ()
            for stream in list(service.streams):
                if stream.tenant in revoked:
                    stream.end(UnauthenticatedError("the API key was revoked"))
                stream.check(now)


def _shutting_down() -> UnavailableError:
    return UnavailableError("the server is shutting down: reconnect")
