import shutil

import pytest

from wavesearch.cli import main
from wavesearch.files import get_packaged_path


@pytest.fixture(scope="package")
def evaluated_run(tmp_path_factory):
    """The directory of a user's run: the packaged frontier weights, with two small records."""
    directory = tmp_path_factory.mktemp("runs") / "mine"
    ignore = shutil.ignore_patterns("results", "*.gif")
    shutil.copytree(get_packaged_path("runs/frontier"), directory, ignore=ignore)
    for pairs in ("thirds", "no-route"):
        options = f"--district helsinki --split val --window 64 --pairs {pairs} --n 6 --save"
        with pytest.raises(SystemExit, match="0"):
            main(["eval", str(directory), *options.split()])
    return directory
