"""A loaded model folder: tags a batch of turns from any number of sessions."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from midas import ModelError, Segment, Turn
from midas.scheme import labels
from midas_server.model import custom_turns, decode, midas_turns
from midas_server.model.backends import Backend, Device, open_backend
from midas_server.model.cache import Cache
from midas_server.model.context import BOT, Said, heard, prompt
from midas_server.model.job import Job, Piece, Scored, mixed
from midas_server.model.manifest import SEGMENTER, SHIPPED, TOKENIZER, TRANSITIONS, Manifest, PromptContext
from midas_server.model.segmenter import Segmenter
from midas_server.model.vocabulary import Floats, Vocabulary, padded
from midas_server.model.words import normalise

__all__ = ["CACHE_ENTRIES", "Job", "Model"]

CACHE_ENTRIES = 16_384


class Model:
    """One thread at a time may call `prepare` and `tag`; any may call `context`."""

    def __init__(
        self,
        folder: Path | str | None = None,
        device: Device = "auto",
        threads: int = 1,
        cache: Cache | None = None,
        *,
        tags: bool = True,
    ) -> None:
        """Without `tags`, the folder may be a pretrained starting point, which only gives vectors."""
        self.folder = SHIPPED if folder is None else Path(folder)
        self.manifest = manifest = Manifest.read(self.folder)
        if tags and not manifest.labels:
            raise ModelError(f"{self.folder} has no labels: a starting point is for `midas-train fit --from`")
        self.labels = labels(manifest.labels)
        self.windowed = not isinstance(manifest.context, PromptContext)
        """Whether this has its own tag set: it takes a turn as one utterance, and gives it one label."""
        self._cache = cache or Cache(CACHE_ENTRIES)
        try:
            self.vocabulary = Vocabulary(manifest.encoder_folder(self.folder) / TOKENIZER)
            self.backend: Backend = open_backend(self.folder, device, threads)
            if not self.windowed:
                self.segmenter = Segmenter(
                    self.folder / SEGMENTER, self.vocabulary, self._cache, manifest.thresholds.boundary, threads
                )
            elif self.labels:
                self.transitions: Floats = np.load(self.folder / TRANSITIONS).reshape(2 * [len(self.labels)])
        except ModelError:
            raise
        except Exception as error:  # the three libraries share no narrower class
            raise ModelError(f"the model in {self.folder} is incomplete or damaged: {error}") from error

    def context(self, history: Sequence[Said]) -> tuple[Said, ...]:
        """What this model reads of the conversation before a turn."""
        manifest = self.manifest
        if isinstance(manifest.context, PromptContext):
            return (Said(BOT, normalise(prompt(history, manifest.context))),)
        recent = history[1 - manifest.context_layers.positions :]
        return tuple([heard(said, manifest) for said in recent if said.text.strip()])

    def prepare(self, contexts: Sequence[tuple[Hashable, tuple[Said, ...]]]) -> None:
        """Encode each `(scope, context)` ahead of the turn that will need it."""
        self._vectors([(scope, said.text) for scope, context in contexts for said in context])

    def tag(self, jobs: Sequence[Job]) -> list[Turn]:
        if self.windowed:
            readings, score = [custom_turns.alternatives(job, self.manifest) for job in jobs], custom_turns.score
        else:
            readings, score = midas_turns.alternatives(jobs, self.segmenter), midas_turns.score
        spoken = [reading for each in readings for reading in each]
        scored = iter(score(spoken, self.manifest, self._classify) if spoken else [])
        return [self._turn(job, [next(scored) for _ in each]) for job, each in zip(jobs, readings, strict=True)]

    def _classify(
        self, texts: list[tuple[Hashable, str]], speakers: list[int], windows: Sequence[Sequence[int]]
    ) -> Floats:
        rows = padded(windows)
        return self.backend.score(np.array(self._vectors(texts))[rows], np.array(speakers)[rows])

    def _vectors(self, texts: list[tuple[Hashable, str]]) -> list[Floats]:
        return self._cache.get([((self, scope), text) for scope, text in texts], self.encode)

    def encode(self, normal_texts: Sequence[str]) -> list[Floats]:
        """A vector for each normalised text. One too long for the encoder is the mean of its parts."""
        longest = self.manifest.encoder.positions
        parts = [
            [ids[at : at + longest] for at in range(0, len(ids), longest)]
            for ids in map(self.vocabulary.text, normal_texts)
        ]
        vectors = iter(self.backend.encode([part for each in parts for part in each]))
        # Copies, so that a cached vector does not keep its whole batch alive.
        return [
            next(vectors).copy()
            if len(each) == 1
            else np.average([next(vectors) for _ in each], 0, list(map(len, each))).astype(np.float32)
            for each in parts
        ]

    def _turn(self, job: Job, alternatives: list[Scored]) -> Turn:
        text = job.alternatives[0][0] if job.alternatives else ""
        if not alternatives:
            return Turn(text, over_bot=job.over_bot)
        thresholds, total = self.manifest.thresholds, sum(each.weight for each in alternatives)
        segments = [
            self.segment(text, piece, scores, job.all_scores)
            for piece, scores in zip(alternatives[0].pieces, mixed(alternatives), strict=True)
        ]
        weighed = [(each.signal_logits, each.weight / total) for each in alternatives]
        signals = decode.signals(weighed, job.over_bot, thresholds) if self.manifest.signals else None
        return Turn(text, segments, signals, job.over_bot)

    def segment(self, text: str, piece: Piece, scores: list[float], all_scores: bool) -> Segment:
        """The result for a piece of the turn's text."""
        (start, end, _), names = piece, self.labels
        acts = decode.label(scores, names) if self.windowed else decode.acts(scores, names, self.manifest.thresholds)
        return Segment(text[start:end], start, end, acts, dict(zip(names, scores, strict=True)) if all_scores else None)
