"""A GIF of one episode: the maze, beside the walker's observations."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wavesearch.arrays import Int64Array, Mask, UInt8Array
from wavesearch.files import write_atomically
from wavesearch.render import palette
from wavesearch.render.gif import write_gif_frames
from wavesearch.search.route import CellState
from wavesearch.walkers.environment import MazeEnvironment, Observations, Policy, iterate_moves
from wavesearch.walkers.mazes import (
    MOVES,
    STAY,
    MazeBatch,
    convert_cells_to_lattice,
    convert_walls_to_lattice,
)
from wavesearch.walkers.policies import GOAL_PLANE, WALKER_PLANE

type Snapshot = tuple[Int64Array, Observations]  # the walker's position, and what it observes

MAX_FRAMES = 160
PANEL_SIZE, SMALL_PANEL_SIZE, MARGIN, HEADER_HEIGHT = 320, 160, 12, 56  # in pixels
FREE, WALL, TRAIL, GOAL, WALKER = range(5)  # indices into _COLOURS
_TRAIL_COLOUR = palette.CELL_STATE_COLOURS[CellState.CLOSED]
_COLOURS = palette.FREE, palette.BLOCKED, _TRAIL_COLOUR, palette.GOAL, palette.START
_MOVE_NAMES = "north", "east", "south", "west", "none"


def write_episode_gif(
    path: Path, name: str, policy: Policy, maze: MazeBatch, *, thin_walls: bool
) -> tuple[bool, int]:
    """Animate `policy`, labelled `name`, on `maze`, a batch of one.

    Return whether it reached the goal, and its move count.
    """

    def take_snapshot(environment: MazeEnvironment) -> Snapshot:
        return environment.positions[0], environment.get_observations(policy.observation_keys)

    with write_atomically(path) as partial_path:
        snapshots = [take_snapshot(MazeEnvironment(maze))]
        snapshots += [take_snapshot(environment) for environment, _ in iterate_moves(policy, maze)]
        move_count = len(snapshots) - 1
        indices = [*range(0, move_count, math.ceil(move_count / MAX_FRAMES)), move_count]
        frames = (_render_frame(name, maze, snapshots, index, thin_walls) for index in indices)
        write_gif_frames(partial_path, frames, len(indices) - 1)
    return bool((snapshots[-1][0] == maze.goal[0]).all()), move_count


def _render_frame(
    name: str, maze: MazeBatch, snapshots: list[Snapshot], index: int, thin_walls: bool
) -> Image.Image:
    position, observations = snapshots[index]
    trail = np.array([visited for visited, _ in snapshots[: index + 1]])
    colour_indices = maze.get_lattice(0).astype(np.uint8)
    for colour_index, cells in ((TRAIL, trail.T), (GOAL, maze.goal[0]), (WALKER, position)):
        colour_indices[*(2 * cells + 1)] = colour_index
    maze_panel = _render_lattice(colour_indices, PANEL_SIZE, thin_walls)
    observation_panel = _render_observations(observations, thin_walls)
    title = f"{name}: move {index}, of {maze.optimal_move_counts[0]} needed"
    if index == len(snapshots) - 1:
        title += ". Reached." if (position == maze.goal[0]).all() else ". Out of moves."

    size = 2 * PANEL_SIZE + 3 * MARGIN, HEADER_HEIGHT + PANEL_SIZE + MARGIN
    frame, second_column = Image.new("RGB", size, palette.PAPER), PANEL_SIZE + 2 * MARGIN
    frame.paste(maze_panel, (MARGIN, HEADER_HEIGHT))
    frame.paste(observation_panel, (second_column, HEADER_HEIGHT))
    draw, caption_top = ImageDraw.Draw(frame), HEADER_HEIGHT + observation_panel.height + 8
    for origin, text, font_size in (
        ((MARGIN, 8), title, 16),
        ((MARGIN, 36), "The maze. Green: walker. Blue: goal.", 13),
        ((second_column, 36), "What it observes", 13),
        ((second_column, caption_top), "\n".join(_describe_observations(observations)), 13),
    ):
        draw.text(origin, text, palette.INK, ImageFont.load_default(font_size))
    return frame


def _render_lattice(colour_indices: UInt8Array, image_size: int, thin_walls: bool) -> Image.Image:
    widths = np.resize([1, 5] if thin_walls else [0, 1], len(colour_indices))
    pixels = np.array(_COLOURS, np.uint8)[colour_indices.repeat(widths, 0).repeat(widths, 1)]
    return Image.fromarray(pixels).resize((image_size, image_size), Image.Resampling.NEAREST)


def _add_markers(lattice: Mask, is_goal: Mask, is_walker: Mask) -> UInt8Array:
    colour_indices = lattice.astype(np.uint8)
    cells = colour_indices[1::2, 1::2]
    cells[is_goal], cells[is_walker] = GOAL, WALKER
    return colour_indices


def _render_observations(observations: Observations, thin_walls: bool) -> Image.Image:
    """Return an image of the map or view among `observations`, or else of the adjacent walls."""
    for key, (planes,) in observations.items():
        if key in ("map", "initial_map"):
            lattice = convert_walls_to_lattice(planes[:WALKER_PLANE].transpose(1, 2, 0))
            marked = _add_markers(lattice, planes[GOAL_PLANE], planes[WALKER_PLANE])
            image_size = PANEL_SIZE if key == "map" else 3 * PANEL_SIZE // 4
            return _render_lattice(marked, image_size, thin_walls)
        if key.startswith("view"):
            blocked, is_goal = planes
            is_centre = np.pad([[True]], len(blocked) // 2)
            marked = _add_markers(convert_cells_to_lattice(blocked), is_goal, is_centre)
            return _render_lattice(marked, SMALL_PANEL_SIZE, thin_walls=False)
    marked = np.full((3, 3), WALL, np.uint8)
    marked[1, 1], marked[*(1 + MOVES[:STAY].T)] = WALKER, observations["walls"][0]
    return _render_lattice(marked, SMALL_PANEL_SIZE, thin_walls=True)


def _describe_observations(observations: Observations) -> Iterator[str]:
    for key, (value,) in observations.items():
        match key:
            case "last_move" | "history":
                yield "Last: " + ", ".join(_MOVE_NAMES[move] for move in np.atleast_1d(value))
            case "has_moved":
                yield "It moved" if value else "It did not move"
            case "goal_ahead":
                yield "The goal is ahead" if value else "The goal is not ahead"
            case "offset":
                yield "Goal: {} south, {} east".format(*value)
            case "ranges":
                yield "Free: {} north, {} east, {} south, {} west".format(*value)
