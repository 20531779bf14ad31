"""Random maps without structure: scattered obstacles, and prices with sharp steps."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Float32Array
from wavesearch.maps.grid_map import MAX_PRICE, MIN_PRICE, Map

MAX_BLOCK_SIZE = 7  # in cells of one price
MAX_BLOCKED_FRACTION = 0.3


def generate_sharp_prices(shape: tuple[int, int], rng: Generator) -> Float32Array:
    """Return prices from 1 to 5 in random blocks, stripes at any angle, or a checkerboard."""
    block_size = int(rng.integers(1, MAX_BLOCK_SIZE + 1))
    rows, columns = np.indices(shape) + rng.integers(block_size, size=(2, 1, 1))
    noise = rng.random(np.add(shape, block_size))[rows // block_size, columns // block_size]
    pattern = rng.random()
    if pattern < 0.55:
        levels = noise < rng.uniform(0.2, 0.8)
    elif pattern < 0.7:
        levels = noise
    elif pattern < 0.9:
        angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.integers(4) * np.pi / 4
        distances = rows * np.cos(angle) + columns * np.sin(angle) + 0.25
        levels = distances % (block_size + rng.integers(1, MAX_BLOCK_SIZE + 1)) < block_size
    else:
        levels = (rows // block_size + columns // block_size) % 2
    low, high = MIN_PRICE, MAX_PRICE
    if rng.random() < 0.3:
        low, high = float(rng.choice([low, rng.uniform(low, high)])), rng.uniform(low, high)
    return np.asarray(low + (high - low) * levels, np.float32)


def generate_price_field(size: int, rng: Generator) -> Map:
    """Return a map of `size` × `size` cells with sharp prices and scattered obstacles."""
    blocked = rng.random((size, size)) < rng.uniform(0, MAX_BLOCKED_FRACTION)
    return Map(blocked, generate_sharp_prices((size, size), rng))
