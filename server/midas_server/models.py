"""The models that one process serves, by name."""

from collections.abc import Sequence
from pathlib import Path

from midas import InvalidInputError, ModelError, ModelInfo
from midas_server.conversations import role
from midas_server.metrics import MeteredModel
from midas_server.model.backends import Device
from midas_server.model.cache import Cache
from midas_server.model.context import BOT, USER
from midas_server.model.manifest import SHIPPED, Manifest
from midas_server.model.model import CACHE_ENTRIES, Model


class Models:
    """The first is the default. The shipped one comes last, unless one of the others has its name."""

    def __init__(self, folders: Sequence[Path | str] = (), device: Device = "auto", threads: int = 1) -> None:
        named: dict[str, Path] = {}
        for folder in map(Path, folders):
            name = Manifest.read(folder).name
            if named.setdefault(name, folder) != folder:
                raise ModelError(f"{named[name]} and {folder} are both named {name!r}: change one manifest's name")
        named.setdefault(Manifest.read(SHIPPED).name, SHIPPED)
        cache = Cache(CACHE_ENTRIES)
        self._models = {name: MeteredModel(folder, device, threads, cache) for name, folder in named.items()}
        self._default = next(iter(self._models.values()))
        self.device = self._default.backend.device

    def named(self, name: str) -> Model:
        if model := self._models.get(name) if name else self._default:
            return model
        raise ModelError(f"no model has that name; there is {', '.join(self._models)}")

    def describe(self) -> list[ModelInfo]:
        return [
            ModelInfo(
                name, model.labels, [each for each in model.manifest.speakers if each != BOT], model.manifest.signals
            )
            for name, model in self._models.items()
        ]


def tagged_speaker(model: Model, speaker: str) -> str:
    """The model's name for the speaker of a turn."""
    if (found := role(model, speaker or USER)) == BOT:
        raise InvalidInputError("the bot's words are context, not a turn: send them as a bot event")
    return found
