import os
from pathlib import Path

import pytest
from hypothesis import settings

from wavesearch.cli import main

# One cache for the suite, separate from the user's, so that kernels compile once.
os.environ["WAVESEARCH_CACHE"] = str(Path(__file__).parents[1] / ".test_cache")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def wavesearch(capsys, monkeypatch, tmp_path):
    """Run a command line in an empty directory, and return its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command_line(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run_command_line


@pytest.fixture(scope="session")
def reference_data():
    """The directory of third-party reference files. Tests that use it skip without it."""
    if not (directory := os.environ.get("WAVESEARCH_TEST_DATA")):
        pytest.skip("Set WAVESEARCH_TEST_DATA; REPRODUCE.md says where to get the files.")
    return Path(directory).expanduser()
