"""The JSON messages that `static/legend.js`, `static/map_raster.js` and `static/trace.js` read.

A search is one or more rollouts, each a "begin" and a "pass" per step, and then one "end".
A redrawn route is a "redraw", which names the last pass to keep, one "pass" and the "end".
Cells are rows and columns of the whole map. Arrays are little-endian, in base64.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from wavesearch.arrays import Int64Array, Mask, UInt8Array
from wavesearch.errors import InputError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import MAX_PRICE, MIN_PRICE, Map
from wavesearch.maps.tags import OSM_CREDIT
from wavesearch.render import palette
from wavesearch.routing.export import summarize_route
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.dijkstra import COLUMN_STEP, NO_PARENT, ROW_STEP
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner
from wavesearch.search.route import CellState, Route, Step
from wavesearch.web.outcome import Outcome, find_fixed_window
from wavesearch.web.redraw import Wave
from wavesearch.web.scene import LearnedPrices, Scene, SearchEvent, translate_rectangle

type Message = dict[str, Any]

# A map cell is one byte: the number of price steps above MIN_PRICE, or an obstacle's code.
_PRICE_STEP = 0.02
_PAINTED_CODE, _UNCOVERED_CODE, _BLOCKED_CODE = 253, 254, 255
# A scratchpad cell is one byte: its CellState in the low bits, and in the high bits 0, or
# 1 + the direction of its parent or move, or 1 + the index of its depth colour.
_STATE_BIT_COUNT = 3
# A hidden value is a signed byte, in these steps. Its colour saturates at the second value.
_HIDDEN_STEP, _HIDDEN_SATURATION = 1 / 32, 2
_PATCH_SIZE = CELL_SIZE  # cells per side of a patch in Step.awake
_DIRECTION_NAMES = (
    *("north", "north-east", "east", "south-east"),
    *("south", "south-west", "west", "north-west"),
)


def create_legend_message() -> Message:
    """Return the meaning and the colour of each code in the other messages."""
    return {
        "colours": {
            "free": palette.FREE,
            "expensive": palette.MAX_PRICE_COLOUR,
            "blocked": palette.BLOCKED,
            "painted": palette.PAINTED_WALL,
            "start": palette.START,
            "goal": palette.GOAL,
            "active": palette.ACTIVE_PATCH,
            "exact": palette.EXACT,
            "path": palette.CELL_STATE_COLOURS[CellState.PATH],
            "negative": palette.NEGATIVE_VALUE,
            "positive": palette.POSITIVE_VALUE,
            "ink": palette.INK,
            "paper": palette.PAPER,
        },
        "obstacles": {
            _PAINTED_CODE: {"label": "painted wall", "colour": palette.PAINTED_WALL},
            _UNCOVERED_CODE: {"label": "not on the map", "colour": palette.UNCOVERED},
            _BLOCKED_CODE: {"label": "blocked", "colour": palette.BLOCKED},
        },
        "price": {"min": MIN_PRICE, "max": MAX_PRICE, "step": _PRICE_STEP},
        "cell_states": [
            {
                "id": cell_state.name.lower(),
                "label": palette.CELL_STATE_LABELS.get(cell_state, "empty"),
                "colour": palette.CELL_STATE_COLOURS.get(cell_state),
            }
            for cell_state in CellState
        ],
        "state_bit_count": _STATE_BIT_COUNT,
        "directions": list(zip(ROW_STEP, COLUMN_STEP, _DIRECTION_NAMES, strict=True)),
        "depth_colours": palette.DEPTH_COLOURS,
        "hidden": {"step": _HIDDEN_STEP, "saturation": _HIDDEN_SATURATION},
        "patch_size": _PATCH_SIZE,
    }


def create_map_message(title: str, grid_map: Map, learned_prices: LearnedPrices | None) -> Message:
    """Return the raster and the metadata of `grid_map`, which may have `learned_prices`."""
    return {
        "title": title,
        "raster": _encode_raster(grid_map, CellRectangle(0, 0, *grid_map.shape)),
        "prefer": learned_prices.model.name if learned_prices else "",
        "has_classes": bool(grid_map.classes),
        "cell_m": grid_map.cell_m,
        "attribution": grid_map.credit,
        "is_from_osm": OSM_CREDIT in grid_map.credit,
        "caveats": grid_map.report.caveats,
    }


def iterate_search_messages(
    scene: Scene, planner: Planner, events: Iterable[SearchEvent]
) -> Iterator[Message]:
    """Yield the messages for the `events` of `planner` on `scene`.

    Invalid input raises before the first message. The exact search runs after the last pass.
    """
    encoders: list[_PassEncoder] = []
    new_query = None
    for event in events:
        if isinstance(event, Query):
            new_query = event
        elif isinstance(event, Step):
            if new_query:
                begin_message = _create_begin_message(scene, planner, new_query, event)
                yield begin_message | {"rollout_index": len(encoders)}
                encoders.append(_PassEncoder(new_query))
                new_query = None
            yield encoders[-1].encode_step(event)
        else:
            rollout_index = [encoder.crop for encoder in encoders].index(event.query.grid_map)
            yield _create_end_message(scene, planner, event) | {"rollout_index": rollout_index}


def create_redraw_messages(scene: Scene, planner: Planner, wave: Wave) -> list[Message]:
    """Return the messages of the route along `wave`; none if it has not reached the start."""
    step = wave.redraw_route(scene, planner)
    if step is None or step.route is None:
        return []
    encoder = _PassEncoder(step.route.query)
    encoder.encode_step(wave.step)  # the page has this pass
    start = np.add(step.route.query.start, wave.rectangle[:2]).tolist()
    return [
        {"type": "redraw", "start": start, "wave_pass": wave.step.number},
        encoder.encode_step(step),
        _create_end_message(scene, planner, step.route),
    ]


def iterate_channel_messages(
    scene: Scene, events: Iterable[SearchEvent], channel_index: int
) -> Iterator[Message]:
    """Yield the channel `channel_index` of the hidden state after each pass of `events`."""
    crops: list[Map] = []
    for event in events:
        if isinstance(event, Query):
            crops.append(event.grid_map)
        elif isinstance(event, Step):
            if not 0 <= channel_index < _count_channels(event):
                raise InputError(f"This planner has no hidden channel {channel_index}.")
            assert event.compact_hidden_state is not None
            (values,) = event.compact_hidden_state.to_pixels([channel_index])
            levels = np.rint(values / _HIDDEN_STEP).clip(-127, 127)
            codes = levels.astype(np.int8) * ~crops[-1].blocked
            yield {
                "rollout_index": len(crops) - 1,
                "number": event.number,
                "rectangle": scene.locate_crop(crops[-1]),
                "deflated": _encode_base64(zlib.compress(codes.tobytes(), 1)),
            }


def find_track_error(route: Route) -> str:
    """Return why `route` cannot be saved as GeoJSON or GPX, or "" if it can."""
    if route.query.grid_map.georeference is None:
        return "This map has no georeference, which GeoJSON and GPX need. Save a GIF instead."
    if route.status == "failed":
        return "The planner failed, so it has no line to save. Choose another planner."
    if route.status == "no_route":
        return "No route exists, so there is no line to save. Move an endpoint, or erase a wall."
    return ""


def _create_begin_message(scene: Scene, planner: Planner, query: Query, step: Step) -> Message:
    rectangle = scene.locate_crop(query.grid_map)
    origin = np.array(rectangle[:2])
    return {
        "type": "begin",
        "planner": planner.name,
        "scratchpad_type": _get_scratchpad_type(planner, step),
        "cell_size": planner.cell_size,
        "channel_count": _count_channels(step),
        "rectangle": rectangle,
        "is_cropped": rectangle != scene.bounds,
        "painted": _encode_painted_region(scene, query.grid_map, rectangle),
        "window": find_fixed_window(scene, planner, query),
        "start": (origin + query.start).tolist(),
        "goal": (origin + query.goal).tolist(),
    }


def _count_channels(step: Step) -> int:
    return step.compact_hidden_state.channel_count if step.compact_hidden_state else 0


def _get_scratchpad_type(planner: Planner, step: Step) -> str | None:
    if step.moves is not None:
        return "moves"
    if step.parents is not None:
        return "parents"
    if step.depth is not None:
        return "depth"
    return "bits" if isinstance(planner, LoopedPlanner) else None


def _create_end_message(scene: Scene, planner: Planner, route: Route) -> Message:
    outcome = Outcome.from_route(scene, planner, route)
    return {
        "type": "end",
        **summarize_route(outcome.route),
        "outcome": outcome.create_message(),
        "track_error": find_track_error(route),
        "path": scene.locate_path(route).tolist(),
        "exact_path": scene.locate_path(outcome.exact).tolist(),
    }


class _PassEncoder:
    """Encodes each pass as runs of XOR masks on the previous one, so that it is reversible."""

    def __init__(self, query: Query) -> None:
        self.crop = query.grid_map
        self._strides = np.array([self.crop.shape[1], 1])
        self._start_index = self._strides @ query.start
        self._patch_offsets = np.argwhere(np.ones((_PATCH_SIZE, _PATCH_SIZE))) @ self._strides
        self._codes = np.zeros(self.crop.blocked.size, np.uint8)

    def encode_step(self, step: Step) -> Message:
        patch_indices = None if step.awake is None else step.awake @ self._strides
        if patch_indices is not None and step.depth is None:
            # Such a pass writes only its active patches, so the rest of the crop is not compared.
            indices = np.add.outer(patch_indices, self._patch_offsets).ravel()
            indices = np.minimum(indices, len(self._codes) - 1)
        else:
            indices = np.flatnonzero((step.pad.ravel() | self._codes) != 0)
        xor_masks = self._compute_codes(step, indices) ^ self._codes[indices]
        changed = np.flatnonzero(xor_masks != 0)
        indices, order = np.unique(indices[changed], return_index=True)
        xor_masks = xor_masks[changed[order]]
        self._codes[indices] ^= xor_masks

        is_boundary = np.ones(len(indices) + 1, np.bool_)
        is_boundary[1:-1] = (indices[1:] != indices[:-1] + 1) | (xor_masks[1:] != xor_masks[:-1])
        boundaries = np.flatnonzero(is_boundary)
        return {
            "type": "pass",
            "number": step.number,
            "state": step.state,
            "run_starts": _encode_uint32(indices[boundaries[:-1]]),
            "run_lengths": _encode_uint32(boundaries[1:] - boundaries[:-1]),
            "xor_masks": _encode_base64(xor_masks[boundaries[:-1]].tobytes()),
            "active_patches": None if patch_indices is None else _encode_uint32(patch_indices),
        }

    def _compute_codes(self, step: Step, indices: Int64Array) -> UInt8Array:
        cell_states = step.pad.take(indices)
        is_drawn = (cell_states == CellState.PATH) | (cell_states == CellState.CURSOR)
        is_free = ~self.crop.blocked.take(indices)
        if step.moves is not None:
            moves = step.moves.take(indices)
            values = (moves + 1) * ((cell_states != 0) & (moves != NO_PARENT))
        elif step.parents is not None:
            has_parent = (cell_states != 0) & (indices != self._start_index)
            values = (step.parents.take(indices) + 1) * has_parent
        elif step.depth is not None:
            values = palette.get_depth_indices(step.depth.take(indices)) * (is_free & ~is_drawn)
        else:
            return cell_states
        if step.parents is None:
            # A wave of 2 m cells must not hide a thin wall. A path that crosses one stays visible.
            cell_states *= is_drawn | is_free
        codes: UInt8Array = cell_states | values << _STATE_BIT_COUNT
        return codes


def _encode_painted_region(scene: Scene, crop: Map, rectangle: CellRectangle) -> Message | None:
    """Return the part of `crop` that differs from the map, which the page already has."""
    if not (changed := scene.find_painted_rectangle(rectangle)):
        return None
    painted = crop.window(*translate_rectangle(changed, rectangle))
    return _encode_raster(painted, changed, scene.find_painted_walls(painted, changed))


def _encode_raster(
    grid_map: Map, rectangle: CellRectangle, painted_mask: Mask | None = None
) -> Message:
    codes = np.rint((grid_map.price - MIN_PRICE) / _PRICE_STEP).astype(np.uint8)
    codes[grid_map.blocked] = _BLOCKED_CODE
    if grid_map.covered is not None:
        codes[~grid_map.covered] = _UNCOVERED_CODE
    if painted_mask is not None:
        codes[painted_mask] = _PAINTED_CODE
    return {"rectangle": rectangle, "deflated": _encode_base64(zlib.compress(codes.data, 1))}


def _encode_uint32(values: Int64Array) -> str:
    return _encode_base64(values.astype("<u4").tobytes())


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
