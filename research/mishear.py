"""Real recognition errors, for labelling: model-written turns, spoken by Flite over noise and heard by PocketSphinx.

python -m research.mishear DATA > to-label.jsonl     # needs the `flite` program and `pip install pocketsphinx`
"""

import io
import json
import random
import subprocess
import wave
from pathlib import Path

import click
import numpy as np

from midas_server.model.words import normalise
from midas_training.examples import DATA, read_packed

#: Flite's 16 kHz voices. That is the rate of PocketSphinx's own model.
_VOICES = ("slt", "rms", "awb", "kal16")
_RATE = 16_000
_SOURCES = ("socialbot_a", "socialbot_b", "socialbot_c", "calls")


def recording(text: str, rng: random.Random) -> bytes:
    """16-bit samples of the text, in some voice and pace, between short pauses and 18 to 35 dB over white noise."""
    pace = f"duration_stretch={rng.uniform(0.8, 1.1):.2f}"
    command = ["flite", "-voice", rng.choice(_VOICES), "--setf", pace, "-t", text, "-o", "/dev/stdout"]
    with wave.open(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)) as sound:
        speech = np.frombuffer(sound.readframes(sound.getnframes()), np.int16).astype(float)
    level = speech.std() / 10 ** (rng.uniform(18, 35) / 20)
    speech = np.pad(speech, _RATE // 10)
    noisy = speech + np.random.default_rng(rng.getrandbits(32)).normal(0, level, len(speech))
    return bytes(noisy.clip(-(2**15), 2**15 - 1).astype(np.int16))


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--turns", default=6000, show_default=True, help="How many are spoken: about five a second.")
def main(data: Path, turns: int) -> None:
    """Print the misheard turns as conversations in JSON Lines. Some prompts are DATA's text: don't publish them."""
    from pocketsphinx import Decoder

    rng, decoder = random.Random(0), Decoder(samprate=_RATE, loglevel="FATAL", fwdflat=False, maxhmmpf=3000)

    def hear(said: str) -> str:
        decoder.start_utt()
        decoder.process_raw(recording(said, rng), full_utt=True)
        decoder.end_utt()
        return heard.hypstr if (heard := decoder.hyp()) else ""

    paths = sorted(path for name in _SOURCES for path in DATA.glob(f"*/{name}.jsonl.xz"))
    rows = (row for path in paths for row in read_packed(path, data))
    for row in rng.sample([row for row in rows if len(" ".join(row.segments).split()) <= 9], turns):
        heard = [*filter(None, map(hear, row.segments))]
        if heard and normalise(" ".join(heard)) != normalise(" ".join(row.segments)):
            reply = {"speaker": "user", "segments": heard}
            click.echo(json.dumps({"turns": [{"speaker": "bot", "text": row.prompt}, reply]}))


if __name__ == "__main__":
    main()
