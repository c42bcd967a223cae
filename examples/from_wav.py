"""A WAV file, through pocketsphinx's partial hypotheses, into a session: the acts form as the words come.

pip install pocketsphinx
python examples/from_wav.py [WAV] [--bot TEXT] [--server HOST:PORT]
"""

import argparse
import wave
from collections.abc import Iterator
from pathlib import Path

from pocketsphinx import Decoder

from midas import Turn
from midas_client import Client
from midas_server import Tagger

RATE = 16_000


def tenths_of_a_second(path: Path) -> Iterator[bytes]:
    try:
        with wave.open(str(path)) as audio:
            if (audio.getnchannels(), audio.getsampwidth(), audio.getframerate()) != (1, 2, RATE):
                raise wave.Error("it is not mono, 16-bit and 16 kHz")
            yield from iter(lambda: audio.readframes(RATE // 10), b"")
    except (OSError, EOFError, wave.Error) as error:
        raise SystemExit(f"can't read {path}: {str(error) or 'it is cut short'}") from None


def show(turn: Turn) -> None:
    segments = (f"{each.text} [{', '.join(scored.act for scored in each.acts)}]" for each in turn.segments)
    print("final  " if turn.final else "interim", " | ".join(segments) or "(silence)")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Tag one spoken turn as it is recognised.")
    parser.add_argument("wav", nargs="?", type=Path, default=Path(__file__).with_name("dogs.wav"))
    parser.add_argument("--bot", default="Do you want to talk about movies?", help="what the turn replies to")
    parser.add_argument("--server", help="the address of `midas serve`; without it, the model runs here")
    options = parser.parse_args(arguments)

    decoder = Decoder(samprate=RATE, loglevel="FATAL")
    service = Client(options.server) if options.server else Tagger()
    with service, service.session(on_provisional=show) as session:
        session.bot(options.bot)
        decoder.start_utt()
        words = ""
        for audio in tenths_of_a_second(options.wav):
            decoder.process_raw(audio)
            if (partial := decoder.hyp()) and partial.hypstr != words:
                words = partial.hypstr
                session.interim(words)
        decoder.end_utt()
        session.on_provisional = None
        show(session.user(final.hypstr if (final := decoder.hyp()) else ""))


if __name__ == "__main__":
    main()
