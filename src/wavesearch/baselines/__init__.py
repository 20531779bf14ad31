"""The baselines of the looped networks. None of them iterates on a scratchpad."""

from importlib import import_module
from typing import Any

from wavesearch.errors import InputError


def import_optional_dependency(name: str) -> Any:
    """Return the module `name` of the `baselines` extra, or raise InputError if it is missing."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This baseline needs {error.name}, which is not installed. "
            'In a clone of wavesearch, run: pip install -e ".[baselines]"'
        ) from error
