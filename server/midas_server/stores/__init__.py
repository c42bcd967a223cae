"""Where sessions outlive their streams. A store holds one value for each session: a stamp, then the session."""

import asyncio
import secrets
from typing import NamedTuple, Protocol
from urllib.parse import quote

#: A stamp is an owner token, then the number of that owner's write.
OWNER_BYTES, STAMP_BYTES = 32, 48


class Write(NamedTuple):
    """It lands if the key has this owner's stamp, or `replaces`. Repeating it, even late, undoes no later write."""

    key: str
    owner: str
    number: int
    session: bytes
    replaces: bytes = b""
    """The stamp that was read. Empty if the key had no value."""
    tombstone: bool = False

    def value(self) -> bytes:
        return b"%s%016d%s" % (self.owner.encode(), self.number, self.session)


class Store(Protocol):
    """Work starts at the call, so many calls can share a round trip. Futures fail with UnavailableError."""

    def read(self, key: str) -> "asyncio.Future[bytes | None]": ...

    def write(self, write: Write) -> "asyncio.Future[bool]":
        """False if someone else holds the key. A write restarts the time to live."""

    async def close(self) -> None: ...


def new_token() -> str:
    return secrets.token_hex(OWNER_BYTES // 2)


def key_of(tenant: str, session_id: str) -> str:
    """Quoting leaves no colon to confuse tenants with, and no braces for Redis Cluster to read."""
    return f"midas:session:{quote(tenant, safe='')}:{quote(session_id, safe='')}"
