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
