"""Reading and validating TOML and JSON configuration."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import pydantic
import pydantic_core

from wavesearch.errors import InputError
from wavesearch.files import read_text

# A double-quoted value with a single backslash between path characters. TOML would either reject
# it, or read "maps\town.osm" with a tab in it.
_WINDOWS_PATH = re.compile(
    r"""^[^#'"\n]*(?:"[^"\n]*"[^#'"\n]*)*?"([^"\n]*[\w:.]\\[^\\"\n][^"\n]*)\"""", re.MULTILINE
)
_UNICODE_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a hint with the known name that is closest to `name`, or with all of them."""
    names = sorted(known_names)
    if closest := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {closest[0]!r}?"
    return f"Choose from: {', '.join(names)}."


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of the TOML file at `path`."""
    text = read_text(path)
    if windows_path := _WINDOWS_PATH.search(_UNICODE_ESCAPE.sub("u", text)):
        raise InputError(
            f'In {path}, TOML reads the backslashes in "{windows_path[1]}" as escape sequences. '
            "Use forward slashes, or single quotes around the path."
        )
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as TOML: {error}") from error


def parse_json(content: bytes) -> Any:
    """Return the value of UTF-8 JSON. Any invalid input, deep nesting too, raises ValueError."""
    return pydantic_core.from_json(content.decode("utf-8-sig"))


class BaseConfig(pydantic.BaseModel):
    """Base class of frozen, validated configuration. A field's name is its TOML or JSON key."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _validate_keys_and_types(cls, data: object) -> object:
        if isinstance(data, Mapping):
            for key, value in data.items():
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {suggest_name(key, cls.model_fields)}")
                if isinstance(value, bool) and cls.model_fields[key].annotation in (int, float):
                    raise ValueError(f"{key} takes a number, not true or false.")
        return data

    @classmethod
    def from_dict(cls, data: object, source: object) -> Self:
        """Return the validated `data`. An InputError names `source` and the invalid key."""
        try:
            return cls.model_validate(data)
        except pydantic.ValidationError as error:
            details = error.errors()[0]
            key = ".".join(map(str, details["loc"]))
            cause = details["ctx"]["error"] if details["type"] == "value_error" else details["msg"]
            raise InputError(": ".join(filter(None, [str(source), key, str(cause)]))) from error
