"""A goal-directed teacher for the published network: fronts in the order of weighted A*.

wavesearch train published-small-96 --set teacher=examples/astar_teacher.py:AStarTeacher
"""

from collections.abc import Sequence

import numpy as np

from wavesearch.arrays import Cell
from wavesearch.maps.grid_map import Map
from wavesearch.networks.published.teacher import PublishedTeacher, TeacherSearch

# At 1, all of a straight route would have the same f, and so lie within a single front.
HEURISTIC_WEIGHT = 0.5


class AStarTeacher(PublishedTeacher):
    """A* expands cells by f = g + w·h, so its fronts are the contours of f.

    They stretch towards the goal, which is reached in fewer passes and over a smaller area.
    """

    def search(self, grid_map: Map, start: Cell, goals: Sequence[Cell]) -> list[TeacherSearch]:
        rows, columns = np.indices(grid_map.shape)
        searches = []
        for goal, (g, path) in zip(goals, super().search(grid_map, start, goals), strict=True):
            h = np.hypot(rows - goal[0], columns - goal[1])
            f = g + HEURISTIC_WEIGHT * (h - h[start])  # 0 at the start
            # Scaled to rise by at most 1 from a pixel to the next, so that no front has a gap.
            searches.append((f / (1 + HEURISTIC_WEIGHT), path))
        return searches
