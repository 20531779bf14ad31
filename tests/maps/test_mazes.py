import numpy as np
import pytest
from scipy import ndimage

from wavesearch.errors import MapError
from wavesearch.maps.mazes import MAZE_TYPES, generate_maze, generate_published_maze


@pytest.mark.parametrize("maze_type", MAZE_TYPES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 30), (41, 64)])
@pytest.mark.parametrize(("corridor", "wall"), [(1, 1), ((1, 5), (1, 3))])
def test_free_cells_are_one_component(maze_type, shape, corridor, wall):
    rng = np.random.default_rng(0)
    blocked = generate_maze(maze_type, *shape, corridor=corridor, wall=wall, rng=rng)
    assert blocked.shape == shape
    assert ndimage.label(~blocked)[1] == 1


@pytest.mark.parametrize("maze_type", MAZE_TYPES)
def test_only_braided_and_rooms_mazes_have_cycles(maze_type):
    blocked = generate_maze(maze_type, 41, 41, corridor=1, wall=1, rng=np.random.default_rng(1))
    tree_cell_count = 2 * 20 * 20 - 1  # the rooms, and one door fewer
    assert (np.count_nonzero(~blocked) > tree_cell_count) == (maze_type in ("braided", "rooms"))


@pytest.mark.parametrize(
    ("walls", "min_free", "max_free"), [("house", 0.3, 0.45), ("thin", 0.7, 0.85)]
)
def test_published_maze_is_connected_with_the_expected_density(walls, min_free, max_free):
    free = ~generate_published_maze(walls, seed=1)
    assert free.shape == (2000, 2000)
    assert min_free < free.mean() < max_free
    assert ndimage.label(free)[1] == 1


def test_unknown_maze_type_suggests_the_closest():
    with pytest.raises(MapError, match="Did you mean 'kruskal'"):
        generate_maze("kruskall", 9, 9, corridor=1, wall=1, rng=np.random.default_rng(0))
