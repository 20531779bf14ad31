import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def read_commands(section_index):
    section = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8").split("\n## ")[section_index]
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).splitlines()


def test_tutorial_commands_succeed_at_small_size(wavesearch, tmp_path, monkeypatch):
    copy_command, *lines = read_commands(0)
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

    script_command, train_command, route_command = read_commands(1)
    _, script, *arguments = script_command.replace("--n 200", "--n 3").split()
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / script), run_name="__main__")
    for line in (f"{train_command} --set steps=2", route_command):
        exit_code, _, stderr = wavesearch(line.removeprefix("wavesearch "))
        assert exit_code == 0, f"{line}\n{stderr}"
    assert "<trkpt" in (tmp_path / "walk.gpx").read_text()
