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
    widths: tuple[PositiveInt, ...] = Field(
        default=(16, 32, 48, 64, 96),
        min_length=2,
        description="Channels by scale, finest first; with `encoder`, the decoder's",
    )
    encoder: str | None = Field(
        default=None,
        pattern=r"^[\w./-]+$",
        description="A timm encoder, such as `timm/resnet18.a1_in1k`",
    )
    pretrained: bool = Field(
        default=False, description="Start from that encoder's published weights"
    )


class UNetConfig(UNetLayersConfig):
    """The [size] of the network `unet`."""

    window: PositiveInt = Field(
        default=256, multiple_of=CELL_SIZE, description="The window size, in metres"
    )
    planes: PlaneIndices = Field(
        default=(BUILDING_PLANE, MARKER_PLANE), description="The input planes"
    )


class MazeUNetConfig(UNetLayersConfig):
    """The [size] of the network `unet-mazes`."""

    picture: int = Field(
        default=128, ge=16, description="The size in pixels to which mazes are resized"
    )
