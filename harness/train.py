"""Train a network from a recipe: the same as `wavesearch train`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from wavesearch.cli import run_command
from wavesearch.cli.train import train

run_command(train)
