"""Score a run: the same as `wavesearch eval`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from wavesearch.cli import run_command
from wavesearch.cli.evaluate import evaluate

if __name__ == "__main__":
    run_command(evaluate)
