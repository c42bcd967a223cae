"""`manifest.json`: what a model folder holds, and how the model must be served."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import BaseModel, Field, ValidationError

from midas import ModelError

FORMAT = 1
SHIPPED = Path(__file__).parent.parent / "shipped"
STARTING_POINT = SHIPPED / "starting_point"

MANIFEST = "manifest.json"
TOKENIZER = "tokenizer.json"
WEIGHTS = "classifier.safetensors"
SEGMENTER = "segmenter"
TRANSITIONS = "crf.npy"

Positive = Annotated[int, Field(gt=0)]


class Shape(BaseModel, frozen=True):
    """The size of a Transformer stack."""

    layers: Positive
    width: Positive
    heads: Positive
    feedforward: Positive
    positions: Positive
    """The longest input: tokens for an encoder, utterances for the context layers."""


class PromptContext(BaseModel, frozen=True):
    """The bot's last question or sentence, then the turn's own segments."""

    kind: Literal["prompt"] = "prompt"
    sentences: Positive = 3
    """How far back in the bot's speech a question is looked for."""
    words: Positive = 32


class WindowContext(BaseModel, frozen=True):
    """Everyone's latest utterances, as many as the context layers have positions, each with one label."""

    kind: Literal["window"] = "window"
    punctuation: bool = False
    """Whether the model reads the marks that end words, as well as the words."""
    untagged: list[str] = []
    """Speakers who were never labelled, and so are only context."""


class Thresholds(BaseModel, frozen=True):
    second_act: float = 0.5
    """A second act needs this share of the first one's score. A half maximises a row's expected F1."""
    yes: float = 0.8
    """The score under which a leading `yes` is reported as `unsure`."""
    margin: float = 0.1
    """The lead under which any `yes` or `no` is reported as `unsure`."""
    dissent: float = 0.125
    """The weight from which an alternative that answers otherwise makes the answer `unsure`."""
    boundary: float = 0.0
    """The segmenter's logit above which a word ends a segment."""


class Manifest(BaseModel, frozen=True):
    format: int = FORMAT
    name: str
    labels: list[str]
    """None in a pretrained starting point."""
    speakers: list[str]
    """In the order of the role embeddings. With a window, speakers not named here work too."""
    context: PromptContext | WindowContext
    signals: bool
    """Whether the outputs after the labels are the turn signals."""
    vocabulary: Positive
    encoder: Shape
    context_layers: Shape
    thresholds: Thresholds = Thresholds()
    sources: list[str] = []
    scores: dict[str, Any] = {}
    encoder_digest: str | None = None
    """A starting point has only context layers. This names the shipped encoder that they were trained over."""

    def encoder_folder(self, folder: Path) -> Path:
        """Where the encoder and the tokenizer of the model in `folder` are."""
        return SHIPPED if self.encoder_digest else folder

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        try:
            fields = orjson.loads(path.read_text(encoding="utf-8-sig"))
            if isinstance(fields, dict) and isinstance(version := fields.get("format"), int) and version > FORMAT:
                raise ModelError(f"{path} has format {version}, and this release reads {FORMAT}: upgrade midas-dialog")
            return cls.model_validate(fields)
        except OSError as error:
            raise ModelError(f"{folder} is not a model folder: {MANIFEST}: {error.strerror}") from None
        except ValidationError as error:
            first = error.errors()[0]
            raise ModelError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except ValueError as error:
            raise ModelError(f"{path} is not JSON: {error}") from None

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
