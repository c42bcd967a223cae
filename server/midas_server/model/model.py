"""A loaded model folder: tags a batch of turns from any number of sessions."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from midas import ModelError, Segment, Turn
from midas.scheme import labels
from midas_server.model import decode
from midas_server.model.backends import Backend, Device, open_backend
from midas_server.model.cache import Cache
from midas_server.model.context import BOT, USER, Said, act_windows, heard, prompt, roles, signal_window
from midas_server.model.manifest import SEGMENTER, SHIPPED, TOKENIZER, TRANSITIONS, Manifest, PromptContext
from midas_server.model.segmenter import Segmenter
from midas_server.model.vocabulary import Floats, Vocabulary, padded
from midas_server.model.words import Word, normalise, words

CACHE_ENTRIES = 16_384


class Job(NamedTuple):
    """A turn to tag. Equal jobs give equal results."""

    alternatives: tuple[tuple[str, float], ...]
    """Texts and weights, best first, as `midas.hypotheses.weighed` gives them."""
    context: tuple[Said, ...] = ()
    """From `Model.context`."""
    segments: tuple[str, ...] | None = None
    """The best text's own segments, to be taken as given. Joined by one space, they are that text."""
    speaker: str = USER
    over_bot: bool = False
    all_scores: bool = False
    scope: Hashable = ""
    """Only jobs of one scope share cached work."""


class _Piece(NamedTuple):
    start: int
    end: int
    normal: str


class _Reading(NamedTuple):
    """One alternative of a job, segmented."""

    job: Job
    weight: float
    pieces: list[_Piece]


class _Scored(NamedTuple):
    weight: float
    pieces: list[_Piece]
    scores: list[list[float]]
    signal_logits: list[float]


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
        self._speakers = {speaker: index for index, speaker in enumerate(manifest.speakers)}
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
        readings = list(map(self._unsegmented, jobs)) if self.windowed else self._segment(jobs)
        score = self._score_in_windows if self.windowed else self._score
        scored = iter(score([reading for each in readings for reading in each]))
        return [self._turn(job, [next(scored) for _ in each]) for job, each in zip(jobs, readings, strict=True)]

    def _unsegmented(self, job: Job) -> list[_Reading]:
        def normal(text: str) -> str:
            return heard(Said(job.speaker, text), self.manifest).text

        if not (job.alternatives and job.alternatives[0][0].strip()):
            return []
        if job.segments is not None:
            return [_Reading(job, 1.0, given_pieces(job.segments, normal))]
        return [
            _Reading(job, weight, given_pieces([text], normal)) for text, weight in job.alternatives if text.strip()
        ]

    def _score_in_windows(self, readings: list[_Reading]) -> list[_Scored]:
        """Each piece is scored at the end of a window of its own, by the forward layers alone."""
        if not readings:
            return []
        shape = self.manifest.context_layers
        texts: list[tuple[Hashable, str]] = []
        speakers: list[int] = []
        windows: list[range] = []
        for job, _, pieces in readings:
            start, said = len(texts), [*job.context, *(Said(job.speaker, piece.normal) for piece in pieces)]
            texts += [(job.scope, text) for _, text in said]
            speakers += roles([speaker for speaker, _ in said], self.manifest.speakers)
            ends = range(len(texts) - len(pieces) + 1, len(texts) + 1)
            windows += [range(max(start, end - shape.positions), end) for end in ends]
        rows = padded(windows)
        outputs = self.backend.score(np.array(self._vectors(texts))[rows], np.array(speakers)[rows])
        last = outputs[range(len(windows)), [len(window) - 1 for window in windows]]
        scores = iter(decode.softmax(last[:, shape.width : shape.width + len(self.labels)]).tolist())
        return [_Scored(weight, pieces, [next(scores) for _ in pieces], []) for _, weight, pieces in readings]

    def _segment(self, jobs: Sequence[Job]) -> list[list[_Reading]]:
        """Each job's alternatives that hold words. If the best has none, the turn is silence."""
        readings: list[list[_Reading]] = [[] for _ in jobs]
        unsplit: list[tuple[Hashable, str, list[Word]]] = []
        waiting: list[list[_Piece]] = []
        for job, found in zip(jobs, readings, strict=True):
            if job.segments is not None:
                pieces = given_pieces(job.segments, normalise)
                if any(piece.normal for piece in pieces):
                    found.append(_Reading(job, 1.0, pieces))
                continue
            for text, weight in job.alternatives:
                if spoken := words(text):
                    unsplit.append(((self, job.scope), text, spoken))
                    waiting.append([])
                    found.append(_Reading(job, weight, waiting[-1]))
                elif not found:
                    break
        for pieces, (_, _, spoken), ends in zip(waiting, unsplit, self.segmenter.split(unsplit), strict=True):
            for start, end in pairwise([0, *ends]):
                normal = " ".join([word.normal for word in spoken[start:end]])
                pieces.append(_Piece(spoken[start].start, spoken[end - 1].end, normal))
        return readings

    def _score(self, readings: list[_Reading]) -> list[_Scored]:
        if not readings:
            return []
        texts: list[tuple[Hashable, str]] = []
        speakers: list[int] = []
        windows: list[list[int]] = []
        layouts: list[tuple[int, list[int], bool]] = []
        for job, _, pieces in readings:
            before = list(range(len(texts), len(texts) + len(job.context)))
            own = range(len(texts) + len(before), len(texts) + len(before) + len(pieces))
            texts += [(job.scope, said.text) for said in job.context] + [(job.scope, each.normal) for each in pieces]
            speakers += [self._speakers[said.speaker] for said in job.context]
            speakers += [self._speakers[job.speaker]] * len(pieces)
            room = self.manifest.context_layers.positions - len(before)
            parts = act_windows(own, room)
            layouts.append((len(before), list(map(len, parts)), len(parts) > 1))
            windows += [[*before, *part] for part in parts]
            if len(parts) > 1:
                windows.append([*before, *signal_window(own, room)])

        rows = padded(windows)
        logits = self.backend.score(np.array(self._vectors(texts))[rows], np.array(speakers)[rows])
        scores = 1 / (1 + np.exp(-logits[..., : len(self.labels)]))

        scored, row = [], 0
        for (_, weight, pieces), (skip, sizes, signals_apart) in zip(readings, layouts, strict=True):
            by_piece: list[list[float]] = []
            for size in sizes:
                by_piece += scores[row, skip + bool(by_piece) : skip + size].tolist()
                row += 1
            row += signals_apart
            signal_logits = logits[row - 1, len(windows[row - 1]) - 1, len(self.labels) :].tolist()
            scored.append(_Scored(weight, pieces, by_piece, signal_logits))
        return scored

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

    def _turn(self, job: Job, alternatives: list[_Scored]) -> Turn:
        text = job.alternatives[0][0] if job.alternatives else ""
        if not alternatives:
            return Turn(text, over_bot=job.over_bot)
        thresholds, total = self.manifest.thresholds, sum(each.weight for each in alternatives)
        segments = [
            self.segment(text, piece, scores, job.all_scores)
            for piece, scores in zip(alternatives[0].pieces, _mixed(alternatives), strict=True)
        ]
        weighed = [(each.signal_logits, each.weight / total) for each in alternatives]
        signals = decode.signals(weighed, job.over_bot, thresholds) if self.manifest.signals else None
        return Turn(text, segments, signals, job.over_bot)

    def segment(self, text: str, piece: _Piece, scores: list[float], all_scores: bool) -> Segment:
        """The result for a piece of the turn's text."""
        (start, end, _), names = piece, self.labels
        acts = decode.label(scores, names) if self.windowed else decode.acts(scores, names, self.manifest.thresholds)
        return Segment(text[start:end], start, end, acts, dict(zip(names, scores, strict=True)) if all_scores else None)


def given_pieces(segments: Sequence[str], normal: Callable[[str], str]) -> list[_Piece]:
    """One piece for each given segment, so that results line up with them."""
    starts = accumulate((len(segment) + 1 for segment in segments), initial=0)
    return [_Piece(start, start + len(each), normal(each)) for start, each in zip(starts, segments, strict=False)]


def _mixed(alternatives: list[_Scored]) -> list[list[float]]:
    """The best alternative's scores, each averaged with those of the segments at the same place in the others."""
    best = alternatives[0]
    if len(alternatives) == 1:
        return best.scores
    middles = [(piece.start + piece.end) / 2 / best.pieces[-1].end for piece in best.pieces]
    aligned = []
    for _, pieces, scores, _ in alternatives:
        ends = [piece.end / pieces[-1].end for piece in pieces]
        same = len(pieces) == len(best.pieces)
        aligned.append(scores if same else [scores[bisect_left(ends, middle)] for middle in middles])
    mixed: list[list[float]] = np.average(aligned, 0, [each.weight for each in alternatives]).tolist()
    return mixed
