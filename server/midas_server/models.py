"""The models that one process serves, by name."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from midas import InvalidInputError, ModelError, ModelInfo
from midas_server.conversations import role
from midas_server.metrics import MeteredModel
from midas_server.model.backends import Device
from midas_server.model.cache import Cache
from midas_server.model.context import BOT, ROLES, USER, is_tagged, known_as
from midas_server.model.manifest import SHIPPED, STARTING_POINT, Manifest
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
        # A session of a custom model needs a whole window of vectors for each turn.
        cache = Cache(CACHE_ENTRIES * (1 if all(Manifest.read(each).signals for each in named.values()) else 4))
        self._models = {name: MeteredModel(folder, device, threads, cache) for name, folder in named.items()}
        self._default = next(iter(self._models.values()))
        self.device = self._default.backend.device

    def named(self, name: str) -> Model:
        if model := self._models.get(name) if name else self._default:
            return model
        raise ModelError(f"no model has that name; there is {', '.join(self._models)}")

    @cached_property
    def starting_point(self) -> Model:
        """The pretrained context layers over the shipped encoder. They give vectors, and no tags."""
        return Model(STARTING_POINT, "cpu", tags=False)

    def describe(self) -> list[ModelInfo]:
        return [_info(name, model) for name, model in self._models.items()]


def _info(name: str, model: Model) -> ModelInfo:
    manifest = model.manifest
    speakers = [each for each in manifest.speakers if is_tagged(each, manifest)]
    aliases = [each for each in ROLES if each not in speakers and known_as(each, manifest.speakers) in speakers]
    names = dict.fromkeys([*manifest.speakers, BOT, USER, *ROLES])
    context = [each for each in names if not is_tagged(known_as(each, manifest.speakers), manifest)]
    return ModelInfo(name, model.labels, speakers, manifest.signals, model.windowed, aliases, context)


def tagged_speaker(model: Model, speaker: str) -> str:
    """The model's name for the speaker of a turn."""
    if not is_tagged(found := role(model, speaker or USER), model.manifest):
        raise InvalidInputError("this speaker's words are context, not a turn: send them as a bot event")
    return found
