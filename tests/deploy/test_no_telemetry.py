import os
import subprocess
import sys


def test_onnx_runtime_is_told_not_to_report_before_it_loads(tmp_path):
    """With telemetry on, it would also leave a device id in the home folder."""
    program = """
import os, sys
from midas_server import Tagger
seen = []
sys.addaudithook(
    lambda event, about: event == "import" and about[0] == "onnxruntime"
    and seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
)
Tagger(device="cpu").close()
print(seen[0])
"""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    done = subprocess.run([sys.executable, "-c", program], env=inherited | {"HOME": str(tmp_path)}, capture_output=True)
    assert done.stdout.split() == [b"1"], done.stderr
    assert not list(tmp_path.iterdir())
