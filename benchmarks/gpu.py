"""Checks the GPU path against the CPU path, and times it beside eager BERT-base: `python benchmarks/gpu.py`."""

import sys
from itertools import cycle, islice

import click
import numpy as np
import torch
from timing import median_seconds
from transformers import BertConfig, BertModel

from midas_server.model.context import BOT, Said
from midas_server.model.model import Job, Model
from midas_server.model.words import normalise
from midas_training.examples import DATA, read_packed

BATCH = 4096
#: Between the paths' scores. The CPU rounds its activations to 8 bits, which alone moves a score by up to 0.1.
LARGEST_GAP = 0.15


@click.command()
@click.option("--model", "folder", help="A model folder, in place of the shipped one.")
def main(folder: str | None) -> None:
    cpu, gpu = Model(folder, "cpu"), Model(folder, "cuda")
    rows = [row for name in ("every_act", "not_consent") for row in read_packed(DATA / f"held_out/{name}.jsonl.xz")]
    jobs = [
        Job(((" ".join(row.segments), 1.0),), cpu.context([Said(BOT, row.prompt)]), row.segments, all_scores=True)
        for row in rows
    ]
    pairs = [
        pair
        for ours, theirs in zip(cpu.tag(jobs), gpu.tag(jobs), strict=True)
        for pair in zip(ours.segments, theirs.segments, strict=True)
    ]
    same = sum({each.act for each in a.acts} == {each.act for each in b.acts} for a, b in pairs)
    gap = max(abs(a.scores[act] - b.scores[act]) for a, b in pairs for act in a.scores)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"same acts as the CPU on {same} of {len(pairs)} segments; the largest gap in a score is {gap:.3f}")

    # Each segment comes with a prompt of its own, which is encoded too.
    texts = [(row.prompt, segment) for row in rows for segment in row.segments]
    tokens = [[gpu.vocabulary.text(normalise(text)) for text in pair] for pair in islice(cycle(texts), BATCH)]

    def classify(batch: list[list[list[int]]]) -> None:
        vectors = gpu.backend.encode([ids for pair in batch for ids in pair])
        gpu.backend.score(vectors.reshape(len(batch), 2, -1), np.tile([0, 1], (len(batch), 1)))

    bert = BertModel(BertConfig()).half().cuda().eval()  # its speed does not depend on its weights

    @torch.inference_mode()
    def eager(pair: list[list[int]]) -> None:
        bert(torch.tensor([[101, *pair[0], 102, *pair[1], 102]], device="cuda")).pooler_output.cpu()

    one, baseline = median_seconds(lambda pair: classify([pair]), tokens[:1000]), median_seconds(eager, tokens[:1000])
    print(f"classifier, batches of {BATCH}: {BATCH / median_seconds(classify, [tokens] * 30):,.0f} segments/s")
    print(f"classifier, one segment: {one * 1e3:.2f} ms")
    print(f"eager BERT-base fp16, one segment: {baseline * 1e3:.2f} ms ({baseline / one:.1f} times as long)")
    for model in (cpu, gpu):
        for size in (1, 256):
            whole = [job._replace(segments=None, all_scores=False, scope=object()) for job in jobs]
            seconds = median_seconds(model.tag, [whole[at : at + size] for at in range(0, len(whole) - size, size)])
            print(f"whole turns with the segmenter, {model.backend.device}, batches of {size}: {size / seconds:,.0f}/s")
    if gap > LARGEST_GAP or same < 0.98 * len(pairs):
        sys.exit("the GPU path disagrees with the CPU path")


if __name__ == "__main__":
    main()
