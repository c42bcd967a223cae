"""Model folders that appear whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from midas import InvalidInputError, MidasError
from midas_server.model.manifest import MANIFEST


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `out` if the block ends well. `out` must be absent or empty."""
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InvalidInputError(f"{out} already exists: remove it, or give another --out")
        out = out.resolve()
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
            (partial := Path(scratch, "model")).mkdir()
            yield partial
            for path in partial.glob("*.safetensors"):
                shutil.copymode(partial / MANIFEST, path)  # safetensors writes for its owner alone
            partial.replace(out)
    except OSError as error:
        raise MidasError(f"{out} was not written: {error}") from None
