import json
import lzma

from click.testing import CliRunner

from research import ablation
from research.cells import CELLS
from tests.training import miniature


def command(*arguments):
    result = CliRunner().invoke(ablation.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_cell_is_trained_once_and_never_on_a_test_row(tmp_path, monkeypatch):
    monkeypatch.setattr(ablation, "DATA", miniature.write_packed(tmp_path / "packed"))
    command("prepare", miniature.write_data(tmp_path / "data"), rows := tmp_path / "rows.json.xz")
    sets = json.loads(lzma.decompress(rows.read_bytes()))
    assert not [row for row in sets["human"] if row in sets["train"]]
    assert sets["swda"][-1] == ["i like dogs", "why", "do you have one", ["yes_no_question"]]

    out = tmp_path / "out"
    run = ["run", rows, "--out", out, "--base", miniature.write_bert(tmp_path / "bert"), "--epochs", 0.05]
    table = command(*run)
    assert table.count(" to ") == 2 * len(CELLS)

    (out / "bert-both-lm+swda.json").unlink()
    assert command("table", out).count("not run") == 2
    kept = {path: path.stat().st_mtime_ns for path in out.iterdir()}
    assert command(*run) == table
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
