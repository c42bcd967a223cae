"""Sessions in Redis: standalone, behind Sentinel, or a Cluster."""

import asyncio
import logging
import math
from collections import deque
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError

from midas import InvalidInputError, UnavailableError
from midas_server import metrics
from midas_server.stores import OWNER_BYTES, STAMP_BYTES, Write

log = logging.getLogger("midas")

#: Seconds for a node to answer, and for a whole round trip with its redirections.
_NODE_TIMEOUT, _TIMEOUT = 0.5, 1.5
_PIPELINE = 256
#: Seconds between asking Sentinel who the master is.
_FOLLOW = 0.25
# Sent whole each time: it is small beside a session, and no restart or failover can then have forgotten it.
_WRITE = f"""\
local held = redis.call('GETRANGE', KEYS[1], 0, {STAMP_BYTES - 1})
if held:sub(1, {OWNER_BYTES}) == ARGV[1]:sub(1, {OWNER_BYTES}) then
  if held > ARGV[1]:sub(1, {STAMP_BYTES}) then return 1 end
elseif held ~= ARGV[2] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[3])
return 1""".encode()
_SCHEMES = [base + kind for base in ("redis", "rediss") for kind in ("", "+sentinel", "+cluster")]


class RedisStore:
    """All callers share one pipeline at a time, so there is no pool to run dry."""

    def __init__(self, url: str, ttl: float) -> None:
        self._ttl_ms = math.ceil(ttl * 1000)
        self._queue: deque[tuple[tuple[Any, ...], asyncio.Future[Any]]] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._master_moved = False
        self._trouble = ""
        try:
            self._connect(url)
        except (ValueError, TypeError):  # their messages may quote the password
            raise InvalidInputError(
                f"the Redis URL is malformed: it starts with {'://, '.join(_SCHEMES)}://, a Sentinel URL ends with "
                "/MASTER_NAME, and special characters in a password are percent-encoded"
            ) from None

    def _connect(self, url: str) -> None:
        parts = urlsplit(url)
        login, _, self.address = parts.netloc.rpartition("@")
        if parts.scheme not in _SCHEMES or "@" in parts.path + parts.query or parts.fragment:
            raise ValueError
        base, _, kind = parts.scheme.partition("+")
        name, _, db = parts.path.strip("/").partition("/") if kind == "sentinel" else ("", "", parts.path.strip("/"))
        hosts = [urlsplit(f"//{each}") for each in self.address.split(",")]
        nodes = [(each.hostname or "localhost", each.port or (26379 if name else 6379)) for each in hosts]
        options: dict[str, Any] = {
            "socket_timeout": _NODE_TIMEOUT,
            "socket_connect_timeout": _NODE_TIMEOUT,
            "retry": Retry(NoBackoff(), 1, (RedisConnectionError,)),  # for a connection that died while idle
            "protocol": 2,
            "ssl": base == "rediss",
            **parse_url(f"redis://{login}@/{int(db or 0)}?{parts.query}"),
        }
        sentinel_login = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
        self._secrets = [each for each in (options.get("password"), sentinel_login["password"]) if each]
        self._sentinels: list[Redis] = []
        self._redis: Redis | RedisCluster
        if kind == "cluster" and not options["db"]:
            starts = [ClusterNode(*node) for node in nodes]
            self._redis = RedisCluster(startup_nodes=starts, require_full_coverage=False, **options)
        elif name:
            sentinel = Sentinel(nodes, sentinel_kwargs=options | sentinel_login | {"db": 0}, **options)
            self._sentinels, self._redis = sentinel.sentinels, sentinel.master_for(unquote(name))
            self._following = asyncio.create_task(self._follow(sentinel, unquote(name)))
        elif not kind and len(nodes) == 1:
            self._redis = Redis(host=nodes[0][0], port=nodes[0][1], **options)
        else:
            raise ValueError

    async def _follow(self, sentinel: Sentinel, name: str) -> None:
        """redis-py asks only when it connects, and a replaced master takes writes, all doomed, for some ten seconds."""
        known = None
        while True:
            with suppress(RedisError):
                master = await sentinel.discover_master(name)
                self._master_moved |= master != known
                known = master
            await asyncio.sleep(_FOLLOW)

    async def check(self) -> None:
        """Raise, with the cause, unless Redis answers and lets this user run the script."""
        try:
            await self.write(Write("midas:session:check", "-" * OWNER_BYTES, 0, b"", replaces=b"nothing"))
        except UnavailableError:
            raise UnavailableError(f"can't use Redis at {self.address}: {self._trouble}") from None

    def read(self, key: str) -> "asyncio.Future[bytes | None]":
        return self._send("GET", key)

    def write(self, write: Write) -> "asyncio.Future[bool]":
        return self._send("EVAL", _WRITE, 1, write.key, write.value(), write.replaces, self._ttl_ms)

    async def close(self) -> None:
        if self._sending:
            await self._sending
        if self._following:
            self._following.cancel()
        for client in (self._redis, *self._sentinels):
            await client.aclose()

    def _send(self, *command: Any) -> "asyncio.Future[Any]":
        reply: asyncio.Future[Any] = asyncio.Future()
        self._queue.append((command, reply))
        self._sending = self._sending or asyncio.create_task(self._send_all())
        return reply

    async def _send_all(self) -> None:
        while queue := self._queue:
            batch = [queue.popleft() for _ in range(min(len(queue), _PIPELINE))]
            try:
                with metrics.STORE_SECONDS.time():
                    answers = await self._round_trip([command for command, _ in batch])
            except Exception as error:  # redis-py's errors share no narrower class
                batch += queue  # nobody waits through one timeout after another
                queue.clear()
                answers = [error] * len(batch)
            self._note([each for each in answers if isinstance(each, Exception)])
            for (_, reply), answer in zip(batch, answers, strict=True):
                if reply.done():
                    continue
                if isinstance(answer, Exception):
                    reply.set_exception(UnavailableError("the session store can't be reached: try again soon"))
                else:
                    reply.set_result(answer)
        self._sending = None

    async def _round_trip(self, commands: list[tuple[Any, ...]]) -> list[Any]:
        if self._master_moved and isinstance(self._redis, Redis):
            self._master_moved = False
            await self._redis.connection_pool.disconnect()
        async with asyncio.timeout(_TIMEOUT), self._redis.pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            answers: list[Any] = await pipeline.execute(raise_on_error=False)
            return answers

    def _note(self, errors: list[Exception]) -> None:
        """Log when trouble starts and ends."""
        if not errors:
            if self._trouble:
                log.info("store is back")
            self._trouble = ""
            return
        metrics.STORE_ERRORS.inc(len(errors))
        # A pipeline's errors may quote the command, and so a session's words.
        trouble = (
            f"{type(errors[0]).__name__}: {str(errors[0]).rpartition('caused error: ')[2].partition('with args')[0]}"
        )
        for secret in self._secrets:
            trouble = trouble.replace(secret, "***")
        if not self._trouble:
            log.warning("store is failing", extra={"store": self.address, "cause": trouble})
        self._trouble = trouble
