"""Structured logs, which never hold a user's words."""

import logging
import traceback
from datetime import UTC, datetime

import orjson

from midas import MidasError

log = logging.getLogger("midas")

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def internal_error(error: BaseException) -> MidasError:
    """Log a fault, and give the error that the caller sees."""
    log.error("internal error", exc_info=error)
    return MidasError(f"internal error ({type(error).__name__}): the log has the details")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may quote the text that it failed on.
            frames = traceback.extract_tb(error.__traceback__)
            fields |= {"error": type(error).__name__, "at": [f"{each.filename}:{each.lineno}" for each in frames]}
        if self._as_json:
            head = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
            return orjson.dumps({**head, "pid": record.process, **fields}, str).decode()
        pairs = [f"{name}={orjson.dumps(value, str).decode()}" for name, value in fields.items()]
        return " ".join([time, record.levelname, record.getMessage(), *pairs])


def configure(level: str, as_json: bool) -> None:
    """Libraries stay at warnings, since their debug lines may hold messages."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(level.upper())
