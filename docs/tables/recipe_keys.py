"""The tables of docs/recipes.md, from the config classes that validate a recipe."""

import json
from collections import defaultdict
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from records import Rows

from wavesearch.config import BaseConfig
from wavesearch.registry import MODEL_SPECS
from wavesearch.training.recipe import OptimizerConfig, Recipe

# A block's name, and the networks that share its table.
NETWORK_GROUPS = {
    **{name: [name] for name in ("frontier", "dense", "latent", "prices", "unet-mazes", "vlm")},
    "published": ["published", "one-pass", "unet"],
    "walker": [name for name, spec in MODEL_SPECS.items() if spec.kind == "walker"],
}
TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string"}
HEADERS = ("Key", "Type", "Default", "Meaning")


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    trainable_names = {name for name, spec in MODEL_SPECS.items() if spec.task}
    assert trainable_names == {name for names in NETWORK_GROUPS.values() for name in names}
    shared_rows = _describe_keys(Recipe, "") + _describe_keys(OptimizerConfig, "optimizer.")
    return {"shared-keys": [dict(zip(HEADERS, row, strict=True)) for row in shared_rows]} | {
        f"{block_name}-keys": _create_group_rows(names)
        for block_name, names in NETWORK_GROUPS.items()
    }


def _create_group_rows(network_names: list[str]) -> Rows:
    """A key that several networks define alike has one row; any other names its networks."""
    networks_by_row = defaultdict(list)
    for name in network_names:
        spec = MODEL_SPECS[name]
        task = spec.resolve("task")
        size = spec.resolve("loader").config_class if spec.kind == "walker" else task.size_class
        for row in _describe_keys(size, "size.") + _describe_keys(task.config_class, "task."):
            networks_by_row[row].append(name)
    rows: Rows = []
    for row, names in sorted(networks_by_row.items(), key=lambda item: item[0][0].split(".")[0]):
        rows.append(dict(zip(HEADERS, row, strict=True)))
        if len(network_names) > 1:
            rows[-1]["Networks"] = "all" if names == network_names else ", ".join(names)
    return rows


def _describe_keys(config_class: type[BaseConfig], prefix: str) -> list[tuple[str, ...]]:
    rows = []
    for key, field in config_class.model_fields.items():
        assert field.description, f"{config_class.__name__}.{key} has no description"
        type_name = _format_type(field.annotation)
        if type_name != "table":  # its keys have their own rows
            rows.append((f"`{prefix}{key}`", type_name, _format_default(field), field.description))
    return rows


def _format_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _format_type(arguments[0])
    if origin is Literal:
        return " or ".join(f"`{json.dumps(value)}`" for value in arguments)
    if origin is UnionType:
        return " or ".join(_format_type(option) for option in arguments if option is not NoneType)
    if origin is tuple:
        element = _format_type(arguments[0])
        return f"{element}s" if element in TYPE_NAMES.values() else f"list of {element}"
    if origin is dict or issubclass(annotation, BaseConfig):
        return "table"
    return TYPE_NAMES[annotation]


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, ()):
        return "none"
    if isinstance(field.default, tuple):
        return ", ".join(map(json.dumps, field.default))
    return (
        f"`{json.dumps(field.default)}`"
        if isinstance(field.default, str)
        else json.dumps(field.default)
    )
