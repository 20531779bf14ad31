from dataclasses import replace

import numpy as np
import pytest
import torch

from wavesearch.walkers import tiny
from wavesearch.walkers.environment import (
    OBSERVERS,
    MazeEnvironment,
    Policy,
    compute_move_accuracy,
    compute_recovery_rate,
    iterate_moves,
    run_episodes,
)
from wavesearch.walkers.loading import load_walker
from wavesearch.walkers.mazes import MAZE_TYPES, MOVES, STAY, generate_mazes
from wavesearch.walkers.policies import WallFollowerPolicy


def create_mazes(maze_type, size, n=40, split="test", seed=0):
    return generate_mazes([maze_type], [size], split, n=n, seed=seed)


class OraclePolicy(Policy):
    observation_keys = ()

    def __init__(self, mazes):
        self.mazes = mazes

    def select_moves(self, observations, memory):
        indices, positions = memory or (np.arange(len(self.mazes)), self.mazes.start)
        moves = self.mazes.optimal_moves[indices, *positions.T].argmax(axis=1)
        return moves, (indices, positions + MOVES[moves])


class WallHittingPolicy(Policy):
    observation_keys = ("walls",)

    def select_moves(self, observations, memory):
        walls = observations["walls"]
        return np.where(walls.any(axis=1), walls.argmax(axis=1), STAY), memory


@pytest.mark.parametrize("maze_type", MAZE_TYPES)
def test_optimal_moves_reach_goal_in_optimal_count(maze_type):
    mazes = generate_mazes([maze_type], [5, 9], "train", n=12, seed=0, goals_per_layout=2)
    results = run_episodes(OraclePolicy(mazes), mazes)
    assert results.reached_goal.all()
    assert (results.move_counts == mazes.optimal_move_counts).all()
    assert (mazes.optimal_move_counts >= np.abs(mazes.goal - mazes.start).sum(axis=1)).all()
    assert compute_move_accuracy(OraclePolicy(mazes), mazes).value == 1


def test_thin_wall_train_and_test_layouts_are_disjoint():
    train_layouts, test_layouts = (
        {walls.tobytes() for walls in create_mazes("thin", 5, 1500, split).walls}
        for split in ("train", "test")
    )
    assert len(train_layouts) > 1000
    assert not train_layouts & test_layouts


def test_seed_determines_mazes():
    first, repeated, other = (create_mazes("braided", 11, 5, seed=seed) for seed in (0, 0, 1))
    assert (first.distance == repeated.distance).all()
    assert (first.distance != other.distance).any()


def test_wall_blocks_move_and_move_limit_ends_episode():
    results = run_episodes(WallHittingPolicy(), create_mazes("thin", 5))
    assert (results.reached_goal.any(), {*results.move_counts}) == (False, {100})


def test_wall_follower_solves_perfect_mazes_after_forced_wrong_move():
    mazes = create_mazes("thin", 9)
    assert run_episodes(WallFollowerPolicy(), mazes).reached_goal.all()
    assert compute_recovery_rate(WallFollowerPolicy(), mazes).value == 1


def test_observations_match_hand_computed_values():
    blocked = np.zeros((1, 5, 5), bool)
    blocked[0, 0, 4] = blocked[0, 1, 1] = True
    start, goal = np.array([[0, 1]]), np.array([[1, 2]])
    maze = replace(create_mazes("scatter", 5, 1), blocked=blocked, start=start, goal=goal)
    environment = MazeEnvironment(maze)
    environment.history[0] = 1, 0, STAY
    observations = environment.get_observations(tuple(OBSERVERS))
    blocked_view, goal_view = observations["view3"][0].tolist()
    assert blocked_view == [[1, 1, 1], [0, 0, 0], [0, 1, 0]]
    assert goal_view == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert observations["ranges"].tolist() == [[0, 2, 0, 1]]
    assert observations["offset"].tolist() == [[1, 1]]
    assert observations["goal_ahead"].tolist() == [True]
    environment.apply_moves(np.array([3]))
    later = environment.get_observations(("initial_map", "goal_ahead"))
    assert (list(later), later["goal_ahead"].tolist()) == (["goal_ahead"], [False])


@pytest.mark.parametrize(
    ("name", "maze_type"),
    [("blind", "thin"), ("spider-no-look", "thin"), ("spider", "thin"), ("tiny", "braided")],
)
def test_moves_are_independent_of_unvisited_cells(name, maze_type):
    """After the first move, every cell that the walker never visits comes from another maze."""
    policy, changed_wall_count = load_walker(name).policy, 0
    for seed in range(5):
        maze, other = (create_mazes(maze_type, 9, 1, seed=value) for value in (seed, seed + 9))
        expected_path = [state.positions[0].tolist() for state, _ in iterate_moves(policy, maze)]
        unvisited = np.ones((9, 9), bool)
        unvisited[*np.transpose([maze.start[0], *expected_path])] = False
        changed_wall_count += (maze.walls[0, unvisited] != other.walls[0, unvisited]).sum()
        path = []
        for environment, _ in iterate_moves(policy, maze):
            maze.walls[0, unvisited] = other.walls[0, unvisited]
            maze.distance[0, unvisited] = 99
            path.append(environment.positions[0].tolist())
        assert path == expected_path
    assert changed_wall_count


@pytest.mark.parametrize("name", ["local", "local-lstm"])
def test_local_policy_ignores_cells_outside_view_and_rays(name):
    policy, mazes = load_walker(name).policy, create_mazes("scatter", 10)
    offsets = np.abs(np.indices((10, 10))[None] - mazes.start[..., None, None])
    hidden = (offsets.max(axis=1) > 2) & (offsets.min(axis=1) > 0)

    def compute_logits(blocked):
        environment = MazeEnvironment(replace(mazes, blocked=blocked))
        observations = environment.get_observations(policy.observation_keys)
        return policy(policy.convert_observations(observations), ())[0]

    expected = compute_logits(mazes.blocked)
    assert torch.equal(compute_logits(mazes.blocked ^ hidden), expected)
    assert not torch.equal(compute_logits(mazes.blocked ^ ~hidden), expected)


def test_annealing_simulation_matches_environment(monkeypatch):
    monkeypatch.setattr(tiny, "MUTATIONS_PER_BATCH", 0)
    mazes, rng = create_mazes("scatter", 9, 200), np.random.default_rng(0)
    torch.manual_seed(0)
    random_policies = [tiny.TinyPolicy(tiny.TinyConfig()) for _ in range(5)]
    for policy in [load_walker("tiny").policy, *random_policies]:
        failure_rate = 1 - run_episodes(policy, mazes).reached_goal.mean()
        assert policy.run_annealing_step(mazes, 0, rng) == pytest.approx(failure_rate)


def test_tiny_policy_fails_when_policy_bytes_are_zeroed():
    mazes, policy = create_mazes("backtracker", 15, 100), load_walker("tiny").policy
    assert run_episodes(policy, mazes).reached_goal.mean() > 0.85
    policy.policy_bytes.zero_()
    assert run_episodes(policy, mazes).reached_goal.mean() < 0.1
