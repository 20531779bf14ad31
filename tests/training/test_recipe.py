import shutil

import pytest
import torch

from wavesearch.files import get_packaged_path
from wavesearch.planners import create_task
from wavesearch.registry import get_model_spec
from wavesearch.training.recipe import read_recipe

HARNESS = get_packaged_path("harness")


@pytest.mark.parametrize("path", sorted(HARNESS.rglob("*.toml")), ids=lambda path: path.stem)
def test_packaged_recipe_is_valid_in_any_working_directory(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = read_recipe(path.relative_to(HARNESS).with_suffix("").as_posix())
    assert read_recipe(path.stem) == recipe
    task_class = get_model_spec(recipe.network).resolve("task")
    task_class.config_class.from_dict(recipe.task, path)
    assert recipe.model is None or recipe.custom_code["model"].file.is_file()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stpes=5", "Did you mean 'steps'"),
        ("optimizer.rat=1", "Did you mean 'rate'"),
        ("size.widht=8", "Did you mean 'width'"),
        ("task.drill=1", "Did you mean 'drills'"),
        ("steps=-1", "steps: Input should be greater than 0"),
        ("steps", "key=value"),
        ("optimizer.betas=[0.9, 2]", "betas.1: Input should be less than 1"),
        (f"seed={2**64}", "seed: Input should be less than"),
    ],
)
def test_invalid_override_names_key(override, message):
    with pytest.raises(ValueError, match=message):
        create_task(read_recipe("frontier", [override]), torch.device("cpu"))


def test_recipe_with_bom_and_crlf_extends_another(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(b'\xef\xbb\xbfextends = "frontier"\r\n[size]\r\nwidth = 8\r\n')
    recipe, base = read_recipe(str(path)), read_recipe("frontier")
    assert (recipe.size, recipe.steps) == (base.size | {"width": 8}, base.steps)


def test_compile_is_skipped_for_short_cpu_runs_and_on_mps(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    full, short = read_recipe("frontier"), read_recipe("frontier", ["steps=2000"])
    devices = ("cpu", "cuda", "mps")
    assert [full.should_compile(device) for device in devices] == [True, True, False]
    assert [short.should_compile(device) for device in devices] == [False, True, False]
