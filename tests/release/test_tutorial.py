import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_tutorial_commands_succeed_at_small_size(wavesearch, tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    copy_command, *lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    _, source, target = copy_command.split()
    shutil.copy(ROOT / source, target)
    small_options = "steps=2 --set validations=1 --set task.validation_routes=1"
    for line in lines:
        line = line.replace("--n 200", "--n 2").replace("steps=2000", small_options)
        exit_code, stdout, stderr = wavesearch(line.removeprefix("wavesearch "))
        assert exit_code == 0, f"{line}\n{stderr}"
    assert stdout.count("2 / 2") == 2

    _, stdout, _ = wavesearch("eval runs/town --district town.toml --split train --n 2")
    assert "overlap the run's training region" in stdout
