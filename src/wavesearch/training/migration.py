"""Checkpoints of release 0.1, in which the shipped `frontier` recipe had other values."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from wavesearch.files import get_packaged_path
from wavesearch.training.checkpoint import read_checkpoint
from wavesearch.training.recipe import Recipe, read_recipe

_RELEASED_VALUES = {
    "steps": 40_000,
    "validations": 8,
    "size.width": 64,
    "size.depth": 2,
    "size.hidden": 128,
    "optimizer.muon_rate": 0.006,
}


def migrate_recipe(recipe: Recipe, checkpoint_path: Path) -> Recipe:
    """Return the checkpoint's own recipe, if `recipe` differs from it only through the upgrade."""
    if recipe.network != "frontier" or not checkpoint_path.exists():
        return recipe
    stored_recipe = Recipe.from_dict(read_checkpoint(checkpoint_path)["recipe"], checkpoint_path)
    if "region" in stored_recipe.size:  # it began with a later recipe
        return recipe
    stored_recipe = stored_recipe.model_copy(update={"model": recipe.model})  # its file may move
    packaged_recipe = read_recipe(str(get_packaged_path("harness/frontier.toml")))
    requested, stored, packaged = map(_flatten_recipe, (recipe, stored_recipe, packaged_recipe))
    changed_keys = [key for key in requested | stored if requested.get(key) != stored.get(key)]
    if not changed_keys or not all(
        requested.get(key) == packaged.get(key) and stored.get(key) == _RELEASED_VALUES.get(key)
        for key in changed_keys
    ):
        return recipe
    print("Resuming with the frontier recipe of 0.1, which began this run.", file=sys.stderr)
    return stored_recipe


def _flatten_recipe(recipe: Recipe) -> dict[str, Any]:
    values = recipe.model_dump(mode="json")
    for table_name in ("size", "task", "optimizer"):
        values |= {f"{table_name}.{key}": value for key, value in values.pop(table_name).items()}
    return values
