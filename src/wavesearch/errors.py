"""The exceptions for invalid input. Each message names the cause and how to fix it."""


class InputError(ValueError):
    """A user-supplied value or file cannot be used. Commands exit with code 2."""


class MapError(InputError):
    """The input cannot be converted to a map."""


class PointError(InputError):
    """A start or a goal is malformed, outside the map, or inside an obstacle."""


class QueryTooLargeError(PointError):
    """A query exceeds the planner's window or size limit."""


class RunError(InputError):
    """A run, a checkpoint or a recipe cannot be found or used."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. torch reports most as a plain RuntimeError."""
    phrases = "can't allocate memory", "out of memory", "STATUS_ALLOC_FAILED"
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)
