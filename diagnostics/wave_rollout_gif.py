"""Animate one route of a set: the same as `wavesearch gif`."""

from wavesearch.cli import run_command
from wavesearch.cli.gif import gif

if __name__ == "__main__":
    run_command(gif)
