"""The image and the prompt of a query, its target response, and the parser of responses."""

from __future__ import annotations

import json
import re
from typing import Annotated

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field, TypeAdapter, ValidationError

from wavesearch.arrays import Float64Array
from wavesearch.routes.sets import RouteExample
from wavesearch.search.paths import simplify_path
from wavesearch.search.query import Query

IMAGE_SIZE, DISC_RADIUS, DISC_OUTLINE_WIDTH = 512, 8, 2  # pixels
FREE_COLOUR, BUILDING_COLOUR = "#F5F3EE", "#343A46"
START_COLOUR, GOAL_COLOUR = "#1FA34A", "#D7263D"
GRID_SIZE, MAX_POINTS = 1000, 12  # of a response

_IMAGE_DESCRIPTION = (
    "This is a map seen from above. Dark areas are buildings, and light areas are open ground. "
    "The green disc is the start and the red disc is the goal. Positions are [x,y] on a grid "
    f"from 0 to {GRID_SIZE}, with [0,0] at the top left, x to the right and y downwards. "
)
_ROUTE_DESCRIPTION = (
    "a short walking route from the start to the goal, as 4 to 8 points "
    f"({MAX_POINTS} at most) joined by straight lines that cross no building. "
)
FINE_TUNED_PROMPT = (
    f"{_IMAGE_DESCRIPTION}Give {_ROUTE_DESCRIPTION}Answer with JSON only: [[x,y],...]"
)
ZERO_SHOT_PROMPT = (
    f"{_IMAGE_DESCRIPTION}First say where the two discs are. Then give {_ROUTE_DESCRIPTION}"
    "End with the route as JSON: [[x,y],...]"
)

_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
_POINT = rf"\[{_NUMBER},{_NUMBER}\]"
_POINT_LIST = re.compile(rf"\[\s*{_POINT}(?:\s*,\s*{_POINT})+\s*\]")
_POLYLINE: TypeAdapter[list[tuple[float, float]]] = TypeAdapter(
    Annotated[list[tuple[float, float]], Field(min_length=2)]
)


def render_image(query: Query) -> Image.Image:
    """Return the obstacles and the endpoints of `query`, resized to 512 × 512 pixels."""
    grid_map, *endpoints = query
    size = IMAGE_SIZE, IMAGE_SIZE
    buildings = Image.fromarray(grid_map.blocked).resize(size, Image.Resampling.NEAREST)
    image = Image.new("RGB", size, FREE_COLOUR)
    image.paste(BUILDING_COLOUR, mask=buildings)
    draw = ImageDraw.Draw(image)
    for endpoint, colour in zip(endpoints, (START_COLOUR, GOAL_COLOUR), strict=True):
        y, x = (np.add(endpoint, 0.5) * IMAGE_SIZE / grid_map.shape).tolist()
        draw.circle((x, y), DISC_RADIUS, colour, "white", DISC_OUTLINE_WIDTH)
    return image


def format_target_response(example: RouteExample) -> str:
    """Return the teacher's simplified path as JSON, [[x,y],...] in whole grid units."""
    grid_map = example.query.grid_map
    vertices = (simplify_path(example.path, grid_map.blocked) + 0.5) * GRID_SIZE / grid_map.shape
    return json.dumps(vertices[:, ::-1].round().astype(int).tolist(), separators=(",", ":"))


def parse_points(response: str, map_shape: tuple[int, int]) -> Float64Array:
    """Return the last list of two or more [x,y] points in `response`, as (n, 2) rows and columns.

    The result is empty if there is no such list, and holds at most its first 12 points.
    """
    point_lists = [match[0] for match in _POINT_LIST.finditer(response)]
    pairs = re.findall(_POINT, point_lists[-1])[:MAX_POINTS] if point_lists else []
    return convert_points([[float(x), float(y)] for x, y in pairs], map_shape)


def convert_points(
    polyline: object, map_shape: tuple[int, int], extent: float | tuple[float, float] = GRID_SIZE
) -> Float64Array:
    """Return the whole `polyline`, a list of two or more [x, y], as (n, 2) rows and columns.

    The result is empty for any other value. `extent` is the map's height and width in its units.
    """
    try:
        fractions = np.array(_POLYLINE.validate_python(polyline))[:, ::-1] / extent
    except ValidationError:
        return np.empty((0, 2))
    # Clipped well outside the map, so that an arbitrarily large number is an ordinary failure.
    points: Float64Array = fractions.clip(-1, 2) * map_shape - 0.5
    return points
