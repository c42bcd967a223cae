"""Who is calling: TLS, client certificates, and API keys that can change while the server runs."""

import hashlib
import logging
import re
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc

from midas import InvalidInputError, UnauthenticatedError

log = logging.getLogger("midas")

_ENTRY = re.compile(r"(?:(?P<tenant>[\w.@-]+)\s*:\s*)?(?P<key>[A-Za-z0-9._~+/=-]{16,})")


class Keys:
    """Entries are `TENANT:KEY`, or a bare key, which is a tenant of its own. Only digests of the keys are kept."""

    def __init__(self, listed: str | None, file: Path | None) -> None:
        self._listed, self._file = listed, file
        self._trouble = ""
        self._tenants = self._read()
        if not self._tenants:
            raise InvalidInputError(f"{file or 'MIDAS_API_KEYS'} holds no API key")

    def tenant(self, authorization: str) -> str:
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("this server needs an API key, sent as `authorization: Bearer KEY`")
        if tenant := self._tenants.get(_digest(key.strip())):
            return tenant
        raise UnauthenticatedError("the API key is not known")

    def reload(self) -> set[str]:
        """Read the file again, and give the tenants that have lost their last key. A bad file changes nothing."""
        try:
            tenants = self._read()
        except InvalidInputError as error:
            if self._trouble != str(error):
                log.error("keeping the API keys as they were", extra={"cause": str(error)})
            self._trouble = str(error)
            return set()
        # A file that is being rewritten in place is empty for a moment, so an empty one counts the second time.
        if not tenants and self._trouble != "empty":
            self._trouble = "empty"
            return set()
        if tenants != self._tenants:
            log.info("API keys changed", extra={"keys": len(tenants)})
        gone = set(self._tenants.values()) - set(tenants.values())
        self._tenants, self._trouble = tenants, ""
        return gone

    def _read(self) -> dict[bytes, str]:
        tenants: dict[bytes, str] = {}
        _add(tenants, "MIDAS_API_KEYS, entry", re.split(r"[,\n]", self._listed or ""))
        if self._file:
            try:
                _add(tenants, f"{self._file}, line", self._file.read_text("utf-8-sig").splitlines())
            except OSError as error:
                raise InvalidInputError(f"can't read {self._file}: {error.strerror}") from None
            except UnicodeDecodeError:
                raise InvalidInputError(f"{self._file} is not UTF-8: save it as UTF-8") from None
        return tenants


def _add(tenants: dict[bytes, str], place: str, lines: Iterable[str]) -> None:
    for number, line in enumerate(lines, 1):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        if not (entry := _ENTRY.fullmatch(line)):
            raise InvalidInputError(
                f"{place} {number}: expected TENANT:KEY, with a key of 16 or more letters, digits or ._~+/=-"
            )
        digest = _digest(entry["key"])
        tenant = entry["tenant"] or f"key={digest.hex()[:32]}"
        if tenants.setdefault(digest, tenant) != tenant:
            raise InvalidInputError(f"{place} {number}: another tenant has the same key")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


class Tls:
    """The server's certificate, read again for new connections once its files change."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self.client_ca = cert, key, client_ca
        try:
            self._pems = self._read()
            self._check()
        except OSError as error:
            files = ", ".join(str(each) for each in (cert, key, client_ca) if each)
            raise InvalidInputError(
                f"TLS needs PEM files, with an unencrypted key that matches ({files}): {error}"
            ) from None

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(self._configuration(), self._renewed, bool(self.client_ca))

    def _read(self) -> tuple[bytes, bytes, bytes | None]:
        return self._key.read_bytes(), self._cert.read_bytes(), self.client_ca.read_bytes() if self.client_ca else None

    def _check(self) -> None:
        """gRPC itself would only say that it can't bind the port."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._cert, self._key, password="")
        if self.client_ca:
            context.load_verify_locations(self.client_ca)

    def _configuration(self) -> Any:
        key, cert, client_ca = self._pems
        return grpc.ssl_server_certificate_configuration([(key, cert)], client_ca)

    def _renewed(self) -> Any:
        try:
            if (pems := self._read()) == self._pems:
                return None
            self._check()
        except OSError:  # half renewed
            return None
        self._pems = pems
        return self._configuration()


class Authenticator:
    """With both keys and client certificates, a caller needs both, and the key names the tenant."""

    def __init__(self, keys: Keys | None, tls: Tls | None) -> None:
        self._keys, self._certificates = keys, bool(tls and tls.client_ca)

    def tenant(self, context: "grpc.aio.ServicerContext[Any, Any]") -> str:
        if self._keys:
            sent = (value for name, value in context.invocation_metadata() or () if name == "authorization")
            return self._keys.tenant(str(next(sent, "")))
        if self._certificates:
            if not (names := sorted(context.peer_identities() or ())):
                raise UnauthenticatedError("the client certificate has no subject alternative name or common name")
            return "cert=" + " ".join(name.hex() if b" " in name else name.decode("latin-1") for name in names)
        return ""
