import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "diagnostics/device_speed.py"


def test_device_speed_records_each_recipe_and_run(tmp_path):
    (recipe_path := tmp_path / "tiny.toml").write_text(
        'extends = "published"\n[size]\nwindow = 64\nwidth = 24\n[task]\nbatch = 2\n'
    )
    options = ["--recipe", recipe_path, "--run", "exact", "--steps", "4", "--n", "2"]
    subprocess.run([sys.executable, SCRIPT, *options, "--out", tmp_path / "a.json"], check=True)
    record = json.loads((tmp_path / "a.json").read_bytes())
    assert [row["recipe"] for row in record["training"]] == [str(recipe_path)]
    assert [(row["run"], row["solved"]) for row in record["rollouts"]] == [("exact", 2)]
