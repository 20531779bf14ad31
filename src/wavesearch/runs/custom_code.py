"""A user's custom model or teacher class, and the check that its code is trusted.

A run stores a copy of the class's file, so that it loads from any directory. That file is
imported only if this user has trained with it, or passes `trust_code`.
"""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from wavesearch.arrays import Float64Array
from wavesearch.errors import InputError, RunError, is_out_of_memory
from wavesearch.files import compute_digest, compute_file_digest, get_cache_directory
from wavesearch.sources import compute_source_digest

type Role = Literal["model", "teacher"]  # the key of a recipe and of a run's config

ROLES: tuple[Role, ...] = ("model", "teacher")
CUSTOM_FILES = {role: f"{role}.py" for role in ROLES}  # the copies in a run's directory
_CONTRACTS = {
    "model": "It is built as {}(size), and its forward must take and return the same shapes as "
    "the trunk that it replaces.",
    "teacher": "Each method of {} must take and return the same as the one that it overrides.",
}


@dataclass(frozen=True)
class CustomCode:
    module: str  # a file name or a dotted module name
    class_name: str
    file: Path | None  # None for a module of an installed package, which is not copied
    role: Role

    @classmethod
    def from_name(cls, name: str, base_directory: Path, role: Role) -> CustomCode:
        """Parse "my_module:MyNet" or "directory/file.py:MyNet", without importing it."""
        module, _, class_name = name.rpartition(":")
        if not (module and class_name.isidentifier()):
            raise RunError(f'The {role} {name!r} names no class. Write "my_file.py:MyClass".')
        file = base_directory / (module if module.endswith(".py") else f"{module}.py")
        if module.endswith(".py") and not file.is_file():
            raise RunError(f"The {role}'s file {file} is missing. Check its path.")
        return cls(module, class_name, file if file.is_file() else None, role)

    @property
    def stored_name(self) -> str:
        """The value of the key `role` in a run's config."""
        return f"{CUSTOM_FILES[self.role] if self.file else self.module}:{self.class_name}"

    @property
    def digest(self) -> str:
        return compute_digest(compute_file_digest(self.file) if self.file else self.module)

    @property
    def cache_key(self) -> object:
        """Identifies the class and its source, for caches of what it computes."""
        return self.class_name, self.digest if self.file else compute_source_digest(self.module)

    def mark_trusted(self) -> None:
        """Remember in the user's cache that this exact code may be imported."""
        (get_cache_directory("trusted") / self.digest).touch()

    def check_trusted(self, run_name: str, display_path: str | None = None) -> None:
        """Raise RunError, which shows the file as `display_path`, unless the code is trusted."""
        is_built_in = self.file is None and self.module.startswith("wavesearch.")
        if not (is_built_in or (get_cache_directory("trusted") / self.digest).exists()):
            source = (display_path or self.file) if self.file else self.module
            raise RunError(
                f"The run {run_name} would run Python code that you have not trained with: "
                f"{source}. Read it, then add --trust-code (in Python, trust_code=True)."
            )

    def load_class(self, base_class: type) -> Any:
        """Import and return the class, which must be a subclass of `base_class`."""
        try:
            with extend_import_path(Path.cwd()):
                module = import_file(self.file) if self.file else import_module(self.module)
        except (ImportError, SyntaxError, SystemExit) as error:
            raise RunError(
                f"Cannot import the {self.role} {self.module}: {error!r}. Put its file, and what "
                "that imports, in the current directory, or install them."
            ) from error
        custom_class = getattr(module, self.class_name, None)
        if not (isinstance(custom_class, type) and issubclass(custom_class, base_class)):
            raise RunError(
                f"{self.module} has no subclass {self.class_name} of {base_class.__name__}. "
                "Check its name and its base class."
            )
        return custom_class

    @contextmanager
    def wrap_errors(self) -> Iterator[None]:
        """Turn any error or exit into a RunError that names the failing line of the file."""
        try:
            yield
        except (InputError, OSError):
            raise
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):
                raise
            raise RunError(
                f"The {self.role} {self.module}:{self.class_name} "
                f"{describe_failure(error, self.file)}. "
                f"{_CONTRACTS[self.role].format(self.class_name)} See docs/extending.md."
            ) from error


def parse_custom_code(config: object, base_directory: Path = Path()) -> dict[Role, CustomCode]:
    """Return the code that the keys `model` and `teacher` of a recipe or a run's config name."""
    return {
        role: CustomCode.from_name(name, base_directory, role)
        for role in ROLES
        if (name := getattr(config, role))
    }


def wrap_custom_errors(code: CustomCode | None) -> AbstractContextManager[None]:
    """Return `code.wrap_errors()`, or no wrapper for built-in code."""
    return code.wrap_errors() if code else nullcontext()


def require_plane(values: ArrayLike, shape: tuple[int, ...], name: str) -> Float64Array:
    """Return `values`, the `name` that a teacher returned; raise ValueError unless of `shape`."""
    if (plane := np.asarray(values, np.float64)).shape != shape:
        raise ValueError(f"its {name} have the shape {plane.shape}, not the map's {shape}")
    return plane


def import_file(file: Path) -> ModuleType:
    """Run the Python file `file`, and return it as a module."""
    module_name = f"custom_code_{compute_file_digest(file)[:20]}"
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # The standard loader would read and write a __pycache__, which no digest covers.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def describe_failure(error: BaseException, file: Path | None) -> str:
    """Return "failed at line N: …", for the last line of `file` in the traceback of `error`."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename) == file]
    location = f" at line {lines[-1]}" if lines else ""
    return f"failed{location}: {type(error).__name__}: {str(error).strip().rstrip('.')}"


@contextmanager
def extend_import_path(directory: Path) -> Iterator[None]:
    """Allow imports from `directory`. Unlike `python`, an installed command adds none itself."""
    sys.path.append(str(directory))
    try:
        yield
    finally:
        sys.path.remove(str(directory))
