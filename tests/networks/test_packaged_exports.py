import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wavesearch as ws
from wavesearch.networks import loading

pytest.importorskip("onnxruntime")

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "data/export_networks.py"))
PRINT_DIGEST = """
from wavesearch.sources import compute_network_digest
print(compute_network_digest("wavesearch.networks.latent.model"))
"""


def test_packaged_runs_load_exactly_the_packaged_exports(monkeypatch, tmp_path):
    def reject_export(*_):
        pytest.fail("A network or its weights have changed. Run `make exports`.")

    monkeypatch.setenv("WAVESEARCH_CACHE", str(tmp_path))
    monkeypatch.setattr(loading, "export_function", reject_export)
    assert SCRIPT["list_loaded_exports"]() == set(loading.PACKAGED_EXPORTS.iterdir())


def test_packaged_exports_hold_no_source_path():
    assert {b'.py"' in path.read_bytes() for path in loading.PACKAGED_EXPORTS.iterdir()} == {False}


def test_export_key_changes_with_imported_source_but_not_with_loss_or_line_endings(tmp_path):
    package = tmp_path / "wavesearch"
    shutil.copytree(Path(ws.__file__).parent, package)

    def compute_digest_after_edit(name, old, new):
        (package / name).write_bytes((package / name).read_bytes().replace(old, new))
        return subprocess.check_output([sys.executable, "-Bc", PRINT_DIGEST], cwd=tmp_path)

    original = compute_digest_after_edit("networks/latent/model.py", b"", b"")
    assert compute_digest_after_edit("networks/latent/loss.py", b"\n", b"\n\n") == original
    assert compute_digest_after_edit("networks/latent/model.py", b"\n", b"\r\n") == original
    digests = [
        compute_digest_after_edit(name, b"\n", b"\n\n")
        for name in (
            "networks/state_token.py",
            "networks/latent/cpu_backend.py",
            "search/dijkstra.py",
        )
    ]
    assert len({original, *digests}) == 4
