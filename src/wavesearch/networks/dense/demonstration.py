"""The dense teacher on a whole route. Training labels single passes on crops instead."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from wavesearch.networks.dense import teacher
from wavesearch.networks.dense.config import BACK, BACK_STEP, DONE, EMPTY, SEARCH, DenseConfig
from wavesearch.search.cells import CELL_SIZE, downsample_mask, draw_coarse_path
from wavesearch.search.dijkstra import run_dijkstra
from wavesearch.search.query import Query
from wavesearch.search.rollout import TeacherRollout


def run_teacher(query: Query, size: Mapping[str, Any]) -> TeacherRollout:
    """Return the passes between connected endpoints, on a map of even size.

    A scratchpad is the depths, the path and the cursor, each [C, C].
    """
    grid_map, start, goal = query
    band = DenseConfig.from_dict(size, "The dense network's [size]").band
    price = 1 + np.float32(teacher.PRICE_WEIGHT) * (grid_map.price - 1)
    tree, free_cells = (
        run_dijkstra(grid_map.blocked, price, start),
        downsample_mask(~grid_map.blocked),
    )
    cost, route = np.where(tree.reached, tree.cost, teacher.UNREACHABLE), tree.get_path(goal)
    true_depth = teacher.compute_true_depth(cost, band).reshape(free_cells.shape)
    route_cells = tuple(route.T // CELL_SIZE)
    depth, path = teacher.create_scratchpad_depth(true_depth), np.zeros_like(free_cells)
    cursor = previous = len(route) - 1  # indices into `route`
    scratchpads, states = [], [SEARCH]
    while True:
        is_cursor = np.zeros_like(path)
        is_cursor[*route[cursor] // CELL_SIZE] = True
        scratchpads.append(np.array([depth, path, is_cursor]))
        if (state := states[-1]) == DONE:
            planes = np.array([grid_map.blocked, *query.create_endpoint_planes()])
            return TeacherRollout(planes, scratchpads, states)
        if state == SEARCH:
            depth = teacher.create_scratchpad_depth(true_depth + len(states))
        else:
            segment = draw_coarse_path(route[cursor : previous + 1], grid_map.shape)
            path = path | (segment & free_cells)
            if state == BACK:
                previous, cursor = cursor, np.flatnonzero(depth[route_cells][: cursor + 1] >= 1)[-1]
            depth = np.where((depth >= BACK_STEP) & (state == BACK), depth - BACK_STEP, EMPTY)
        is_reached = depth[route_cells][cursor] >= BACK_STEP
        states.append(
            teacher.get_next_state(state, is_reached, bool(depth.max() >= 1), has_recent=True)
        )
