"""How a server is set up. It is checked before anything is loaded or bound."""

import ipaddress
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from midas import InvalidInputError
from midas_server.limits import Limits


class Address(NamedTuple):
    host: str
    """An IP address."""
    port: int

    @classmethod
    def resolve(cls, text: str) -> Self:
        """`HOST:PORT`. A name stands for its first address, IPv4 before IPv6, and no host for every interface."""
        host, colon, port = text.strip().rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 2**16):
            raise InvalidInputError(f"an address must be HOST:PORT, such as 127.0.0.1:50051, not {text!r}")
        try:
            found = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise InvalidInputError(f"can't listen on {text!r}: the host is unknown") from None
        return cls(str(min(found, key=lambda each: each[0])[4][0]), int(port))

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Config:
    """The options of `midas serve`."""

    listen: Address
    metrics_listen: Address | None
    redis: str | None = field(repr=False)
    session_ttl: float
    workers: int
    threads: int | None
    device: Literal["auto", "cpu", "cuda"]
    model: tuple[Path, ...]
    shared_cache: bool
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    api_keys: str | None = field(repr=False)
    api_keys_file: Path | None
    insecure: bool
    max_delay_ms: int
    drain_delay: float
    drain_seconds: float
    log_level: str
    log_format: str
    otlp_endpoint: str | None
    limits: Limits

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise InvalidInputError("TLS needs both --tls-cert and --tls-key")
        guarded = self.tls_cert and (self.tls_client_ca or self.has_keys)
        if not (guarded or self.insecure or ipaddress.ip_address(self.listen.host).is_loopback):
            raise InvalidInputError(
                f"{self.listen} is beyond loopback, so it needs TLS (--tls-cert and --tls-key) and either API keys "
                "(--api-keys-file or MIDAS_API_KEYS) or client certificates (--tls-client-ca). "
                "If a service mesh already does both, pass --insecure"
            )
        if self.workers > 1 and not self.redis:
            raise InvalidInputError(
                "more than one worker needs --redis: without it each worker would keep its own sessions, "
                "and a client that reconnects would not find its own"
            )

    @property
    def has_keys(self) -> bool:
        return self.api_keys is not None or self.api_keys_file is not None
