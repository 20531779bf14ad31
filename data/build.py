"""Build districts and their route sets: the same as `wavesearch build`."""

from wavesearch.cli import run_command
from wavesearch.cli.build import build

if __name__ == "__main__":
    run_command(build)
