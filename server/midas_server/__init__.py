"""The midas-dialog model and server. `Tagger` and `AsyncTagger` tag in this process, with no server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from midas_server.async_tagger import AsyncTagger
    from midas_server.limits import Limits
    from midas_server.tagger import Tagger

__all__ = ["AsyncTagger", "Limits", "Tagger"]

_MODULES = {"AsyncTagger": "async_tagger", "Limits": "limits", "Tagger": "tagger"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
