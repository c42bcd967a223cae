"""Live turns for a model with its own tag set: never segmented, and read after a window of history."""

from collections.abc import Hashable

from midas_server.model import decode
from midas_server.model.context import Said, heard, roles
from midas_server.model.job import Alternative, Classify, Job, Scored, given_pieces
from midas_server.model.manifest import Manifest


def alternatives(job: Job, manifest: Manifest) -> list[Alternative]:
    def normal(text: str) -> str:
        return heard(Said(job.speaker, text), manifest).text

    if not (job.alternatives and job.alternatives[0][0].strip()):
        return []
    if job.segments is not None:
        return [Alternative(job, 1.0, given_pieces(job.segments, normal))]
    return [Alternative(job, weight, given_pieces([text], normal)) for text, weight in job.alternatives if text.strip()]


def score(readings: list[Alternative], manifest: Manifest, classify: Classify) -> list[Scored]:
    """Each piece is scored at the end of a window of its own, by the forward layers alone."""
    shape = manifest.context_layers
    texts: list[tuple[Hashable, str]] = []
    speakers: list[int] = []
    windows: list[range] = []
    for job, _, pieces in readings:
        start, said = len(texts), [*job.context, *(Said(job.speaker, piece.normal) for piece in pieces)]
        texts += [(job.scope, text) for _, text in said]
        speakers += roles([speaker for speaker, _ in said], manifest.speakers)
        ends = range(len(texts) - len(pieces) + 1, len(texts) + 1)
        windows += [range(max(start, end - shape.positions), end) for end in ends]
    outputs = classify(texts, speakers, windows)
    last = outputs[range(len(windows)), [len(window) - 1 for window in windows]]
    scores = iter(decode.softmax(last[:, shape.width : shape.width + len(manifest.labels)]).tolist())
    return [Scored(weight, pieces, [next(scores) for _ in pieces], []) for _, weight, pieces in readings]
