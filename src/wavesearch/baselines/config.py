"""The [size] tables of the U-Nets."""

from __future__ import annotations

from pydantic import Field, PositiveInt

from wavesearch.config import BaseConfig
from wavesearch.networks.published.config import PlaneIndices
from wavesearch.networks.published.planes import (
    BUILDING_PLANE,
    MARKER_PLANE,
)
from wavesearch.search.cells import CELL_SIZE

MAZE_PLANE_COUNT = 2  # walls, and both endpoints


class UNetLayersConfig(BaseConfig):
    # Channels at each scale, finest first. With a timm encoder they apply to the decoder only.
    widths: tuple[PositiveInt, ...] = Field(default=(16, 32, 48, 64, 96), min_length=2)
    encoder: str | None = Field(default=None, pattern=r"^[\w./-]+$")  # as timm/resnet18.a1_in1k
    pretrained: bool = False  # whether training starts from that encoder's published weights


class UNetConfig(UNetLayersConfig):
    """The [size] of the network `unet`."""

    window: PositiveInt = Field(default=256, multiple_of=CELL_SIZE)
    planes: PlaneIndices = (BUILDING_PLANE, MARKER_PLANE)


class MazeUNetConfig(UNetLayersConfig):
    """The [size] of the network `unet-mazes`."""

    picture: int = Field(default=128, ge=16)  # the side in pixels to which every maze is resized
