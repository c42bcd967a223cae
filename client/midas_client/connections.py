"""How a client reaches its servers: credentials, keepalives, and a pool of connections."""

import ipaddress
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import grpc

from midas import ClosedError, Description, InvalidInputError
from midas.v1.dialog_acts_pb2_grpc import DialogActsStub

ADDRESS = "localhost:50051"
TIMEOUT = 10.0
CONNECTIONS = 16

OPTIONS: list[tuple[str, Any]] = [
    ("grpc.use_local_subchannel_pool", 1),  # or all channels would share one socket, and so one worker
    ("grpc.service_config", '{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}'),
    ("grpc.enable_retries", 0),  # the SDK retries, and knows what is safe to send twice
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 3_000),  # despite its name, the time allowed to connect
    ("grpc.max_receive_message_length", 256 * 2**20),
]

FilePath = str | os.PathLike[str]
Channel = TypeVar("Channel", bound=grpc.Channel | grpc.aio.Channel)


@dataclass(frozen=True)
class Tls:
    """PEM files: the authority to trust (None: the public ones), and this client's certificate and key."""

    ca: FilePath | None = None
    cert: FilePath | None = None
    key: FilePath | None = None

    def credentials(self) -> grpc.ChannelCredentials:
        if (self.cert is None) != (self.key is None):
            raise InvalidInputError("a client certificate needs both cert and key")
        return grpc.ssl_channel_credentials(_pem(self.ca), _pem(self.key), _pem(self.cert))


TlsChoice = bool | FilePath | Tls | grpc.ChannelCredentials | None


def _pem(path: FilePath | None) -> bytes | None:
    if path is None:
        return None
    if "-----BEGIN" in str(path):
        raise InvalidInputError("tls takes the path of a PEM file, not its contents")
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInputError(f"can't read {path}: {error.strerror}") from None
    if b"-----BEGIN" not in content:
        raise InvalidInputError(f"{path} is not a PEM file")
    return content


class Target:
    """A checked address, with what every call to it carries."""

    def __init__(self, address: str, api_key: str | None, tls: TlsChoice, timeout: float) -> None:
        if not isinstance(address, str) or not address or address.startswith(("http://", "https://")):
            raise InvalidInputError(f'the address must be HOST:PORT, such as "{ADDRESS}"; for TLS, pass tls=True')
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise InvalidInputError("timeout must be a number of seconds above 0")
        key = api_key.strip() if isinstance(api_key, str) else api_key
        if key and not (isinstance(key, str) and key.isascii() and key.isprintable()):
            raise InvalidInputError("api_key must be a string of printable ASCII")
        self.address = address
        self.timeout = timeout
        self.description: Description | None = None
        """Asked for by the first session, so that all can keep to the server's limits."""
        self.metadata = (("authorization", f"Bearer {key}"),) if key else None
        # A key leaves this machine in the clear only if the caller says tls=False.
        self.credentials = _credentials(bool(key) and not _is_local(address) if tls is None else tls)


def _credentials(tls: TlsChoice) -> grpc.ChannelCredentials | None:
    match tls:
        case bool():
            return Tls().credentials() if tls else None
        case str() | os.PathLike():
            return Tls(ca=tls).credentials()
        case Tls():
            return tls.credentials()
        case grpc.ChannelCredentials():
            return tls
    raise InvalidInputError("tls must be True, False, the path of a CA file or a midas_client.Tls")


def _is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return address.startswith("unix:") or host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(eq=False)
class Connection(Generic[Channel]):
    channel: Channel
    stub: Any
    calls: int = 0
    retired: bool = False
    """Set by a call that found its server gone or going: later calls connect afresh, and may reach another."""


class Pool(Generic[Channel]):
    """Servers balance per connection, so calls that run at the same time are spread over several."""

    def __init__(self, connect: Callable[[], Channel], disconnect: Callable[[Channel], object], size: int) -> None:
        if not isinstance(size, int) or size < 1:
            raise InvalidInputError("connections must be a whole number, 1 or more")
        self._connect, self._disconnect, self._size = connect, disconnect, size
        self._connections: list[Connection[Channel]] = []
        self._lock = threading.Lock()
        self._closed = False

    @contextmanager
    def lease(self) -> Iterator[Connection[Channel]]:
        with self._lock:
            connection = self._least_busy()
            connection.calls += 1
        try:
            yield connection
        finally:
            with self._lock:
                connection.calls -= 1
                if spent := connection.retired and not connection.calls and not self._closed:
                    self._connections.remove(connection)
            if spent:
                self._disconnect(connection.channel)

    def check_open(self) -> None:
        if self._closed:
            raise ClosedError("the client is closed: make a new one")

    def _least_busy(self) -> Connection[Channel]:
        self.check_open()
        usable = [each for each in self._connections if not each.retired]
        best = min(usable, key=lambda each: each.calls, default=None)
        if best is None or (best.calls and len(usable) < self._size):
            channel = self._connect()
            best = Connection(channel, DialogActsStub(channel))
            self._connections.append(best)
        return best

    def close(self) -> None:
        with self._lock:
            self._closed = True
            connections, self._connections = self._connections, []
        for connection in connections:
            self._disconnect(connection.channel)
