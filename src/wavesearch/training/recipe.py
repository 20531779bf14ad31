"""A recipe: everything that determines a training run, in one TOML file."""

from __future__ import annotations

import shutil
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from wavesearch.config import BaseConfig, read_toml, suggest_name
from wavesearch.errors import RunError
from wavesearch.files import get_packaged_path, strip_absolute_path
from wavesearch.registry import get_model_spec
from wavesearch.runs.custom_code import ROLES, CustomCode, Role, parse_custom_code

_Beta = Annotated[float, Field(ge=0, lt=1)]

MIN_COMPILED_CPU_STEPS = 5000  # with fewer steps, compiling takes longer than it saves


class OptimizerConfig(BaseConfig):
    """The recipe's [optimizer]."""

    rate: PositiveFloat = Field(default=4e-3, description="AdamW's peak learning rate")
    betas: tuple[_Beta, _Beta] = Field(default=(0.9, 0.98), description="AdamW's betas")
    decay: NonNegativeFloat = Field(
        default=0.0, description="AdamW's weight decay, on matrices and kernels"
    )
    muon_rate: NonNegativeFloat = Field(
        default=0.0,
        description="Muon's peak learning rate; above 0, it trains the blocks' matrices",
    )
    muon_decay: NonNegativeFloat = Field(default=0.02, description="Muon's weight decay")
    clip: PositiveFloat = Field(default=1.0, description="The maximum gradient norm")
    warmup: NonNegativeInt = Field(default=50, description="Steps of learning rate warmup")
    shape: Literal["linear", "cosine"] = Field(
        default="linear", description="The shape of the rate's decay"
    )
    falling_share: float = Field(
        default=0.7, gt=0, le=1, description="The final fraction of steps over which it decays"
    )
    final_share: float = Field(
        default=0.0, ge=0, le=1, description="The last rate, as a fraction of the peak"
    )


class Recipe(BaseConfig):
    network: str = Field(description="A network below, or a plugin's")
    model: str | None = Field(default=None, description='A custom model, as "module:Class"')
    teacher: str | None = Field(default=None, description='A custom teacher, as "module:Class"')
    districts: tuple[str, ...] = Field(
        min_length=1, description="Training districts, route sets or maze generators"
    )
    # Tracks are personal data, so no dump of the recipe, as in a run or a checkpoint, names them.
    examples: tuple[str, ...] = Field(
        default=(),
        exclude=True,
        repr=False,
        description="As `--examples`, for `prices`; a run does not store it",
    )
    name_files: bool = Field(
        default=False, exclude=True, description="As `--name-files`; a run does not store it"
    )
    steps: PositiveInt = Field(description="Optimizer steps")
    seed: int = Field(default=0, ge=0, lt=2**63, description="The random seed")
    init_from: str | None = Field(
        default=None, description="A run of the same network, model and size, for initial weights"
    )
    validations: int = Field(
        default=10, ge=0, le=10_000, description="Free-running validations, evenly spaced"
    )
    compile: bool = Field(
        default=False,
        description="Use `torch.compile`; skipped on `mps`, and on a CPU in short runs "
        "or without a C++ compiler",
    )
    half_weights: bool = Field(default=False, description="Store the weights in 16 bits")
    size: dict[str, Any] = Field(default_factory=dict, description="The network's shape")
    task: dict[str, Any] = Field(default_factory=dict, description="Its training data and loss")
    optimizer: OptimizerConfig = Field(
        default_factory=OptimizerConfig, description="The optimizer and its schedule"
    )

    @model_validator(mode="after")
    def _validate_custom_code(self) -> Self:
        for role in ROLES:
            if getattr(self, role) and role not in get_model_spec(self.network).custom_roles:
                raise ValueError(
                    f"The {self.network} network takes no other {role}. Remove `{role}`."
                )
        return self

    @model_validator(mode="after")
    def _validate_examples(self) -> Self:
        if self.examples and get_model_spec(self.network).kind != "prices":
            raise ValueError(f"The {self.network} network takes no examples. Train `prices`.")
        return self

    @property
    def custom_code(self) -> dict[Role, CustomCode]:
        return parse_custom_code(self)

    def should_compile(self, device_type: str, min_cpu_steps: int = MIN_COMPILED_CPU_STEPS) -> bool:
        """Return whether torch.compile is enabled, available and worthwhile on `device_type`."""
        if not self.compile or device_type not in ("cpu", "cuda"):
            return False
        has_compiler = shutil.which("c++") is not None
        return device_type == "cuda" or (has_compiler and self.steps >= min_cpu_steps)

    def to_shareable_dict(self) -> dict[str, Any]:
        """Return the recipe as JSON data, with absolute paths reduced to file names."""
        return self.model_dump(mode="json") | {
            "districts": list(map(strip_absolute_path, self.districts)),
            "init_from": self.init_from and strip_absolute_path(self.init_from),
            "model": self.model and strip_absolute_path(self.model),
            "teacher": self.teacher and strip_absolute_path(self.teacher),
        }


def read_recipe(name: str, overrides: Iterable[str] = ()) -> Recipe:
    """Return the shipped recipe or TOML file `name`, with `overrides` such as "size.width=48"."""
    path = _find_recipe(name, Path())
    data = _read_with_bases(path, visited=())
    for override in overrides:
        _merge_into(data, _parse_override(override))
    return Recipe.from_dict(data, path.name)


def _find_recipe(name: str, base_directory: Path) -> Path:
    """A packaged recipe is named by its file's stem, with or without its subdirectory."""
    if (path := base_directory / name).is_file():
        return path
    packaged_directory = get_packaged_path("harness")
    packaged_paths = {
        key: path
        for path in sorted(packaged_directory.rglob("*.toml"))
        for key in (path.stem, path.relative_to(packaged_directory).with_suffix("").as_posix())
    }
    if name not in packaged_paths:
        stems = {path.stem for path in packaged_paths.values()}
        raise RunError(f"There is no recipe {name!r}. {suggest_name(Path(name).stem, stems)}")
    return packaged_paths[name]


def _read_with_bases(path: Path, visited: tuple[Path, ...]) -> dict[str, Any]:
    """Return the data of `path`, merged over that of the recipe that its `extends` names."""
    if path.resolve() in visited:
        raise RunError(f"The recipe {path} extends itself. Remove its `extends` line.")
    data = read_toml(path)
    for role in ROLES:
        module, colon, class_name = str(data.get(role, "")).rpartition(":")
        if colon and (code_path := path.parent / f"{module.removesuffix('.py')}.py").is_file():
            data[role] = f"{code_path.as_posix()}:{class_name}"  # relative to the recipe
    if "extends" not in data:
        return data
    base_path = _find_recipe(str(data.pop("extends")), path.parent)
    base = _read_with_bases(base_path, (*visited, path.resolve()))
    _merge_into(base, data)
    return base


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise RunError(f"--set {override!r} has no value. Write key=value, such as size.width=48.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text.strip()  # a shell removes the quotes of a string
    *table_names, last_key = key.strip().split(".")
    data = {last_key: value}
    for table_name in reversed(table_names):
        data = {table_name: data}
    return data


def _merge_into(data: dict[str, Any], overrides: dict[str, Any]) -> None:
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(data.get(key), dict):
            _merge_into(data[key], value)
        else:
            data[key] = value
