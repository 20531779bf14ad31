import shutil
from pathlib import Path

import pytest
import tomlkit
import torch

from wavesearch.runs.run import find_run
from wavesearch.training.migration import migrate_recipe
from wavesearch.training.recipe import Recipe, read_recipe

RELEASED_RECIPE = {
    "network": "frontier",
    "districts": ["helsinki", "helsinki-walk"],
    "steps": 16000,
    "validations": 4,
    "compile": True,
    "size": {"width": 64, "depth": 2, "hidden": 128},
    "optimizer": {"rate": 4e-3, "muon_rate": 0.006},
}


@pytest.mark.parametrize(
    ("overrides", "is_migrated"), [([], True), (["seed=1"], False), (["size.width=32"], False)]
)
def test_run_of_released_recipe_resumes_under_same_command(tmp_path, overrides, is_migrated):
    released = Recipe.from_dict(RELEASED_RECIPE, "frontier-quick")
    contents = dict.fromkeys(["model", "optimizer", "task", "random", "progress"])
    path = tmp_path / "checkpoint.pt"
    torch.save(contents | {"format": 1, "recipe": released.model_dump(mode="json")}, path)
    recipe = read_recipe("frontier-quick", overrides)
    assert migrate_recipe(recipe, path) == (released if is_migrated else recipe)


def test_released_run_resumes_although_its_init_from_run_was_replaced(wavesearch):
    """The tutorial's command, begun when both the recipe and the run `frontier` were wider."""
    options = {"steps": 3, "validations": 0, "init_from": "parent"}
    Path("released.toml").write_text(tomlkit.dumps(RELEASED_RECIPE | options))
    Path("parent.toml").write_text(tomlkit.dumps(RELEASED_RECIPE | {"steps": 1, "validations": 0}))
    assert wavesearch("train parent.toml --out parent")[0] == 0
    assert wavesearch("train released.toml --out town --minutes 0")[0] == 0
    command = "train frontier-quick --set steps=3 --set validations=0 --init-from parent --out"
    assert "back_trunk = false" in wavesearch(f"{command} other")[2]
    shutil.copytree(find_run("frontier").directory, "parent", dirs_exist_ok=True)
    exit_code, _, stderr = wavesearch(f"{command} town")
    assert exit_code == 0, stderr
    assert find_run("town").config.size["width"] == 64
