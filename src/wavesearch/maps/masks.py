"""Maps without a georeference: images, ROS occupancy maps, .npy and Moving AI files."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, Self

import numpy as np
import pydantic
import yaml
from numpy.typing import ArrayLike, NDArray

from wavesearch.config import BaseConfig
from wavesearch.errors import MapError
from wavesearch.files import CORRUPT_FILE_ERRORS, expand_user_path
from wavesearch.maps.grid_map import Map
from wavesearch.maps.images import ROS_UNKNOWN_LEVEL, has_16_bits, load_image, read_image_mask
from wavesearch.maps.load import IMAGE_SUFFIXES, ROS_SUFFIXES, MapOptions
from wavesearch.maps.movingai import read_mask


class NoFreeCellsError(MapError):
    """Every pixel of an image has the colour that blocks."""


class RosMapConfig(BaseConfig):
    """The YAML file of a ROS occupancy map. The field names are ROS's."""

    image: str
    resolution: float = pydantic.Field(gt=0)  # metres per pixel
    negate: bool = False
    occupied_thresh: float = pydantic.Field(default=0.65, ge=0, le=1)
    free_thresh: float = pydantic.Field(default=0.196, ge=0, le=1)
    mode: Literal["trinary", "scale", "raw"] = "trinary"

    @pydantic.field_validator("mode", mode="before")
    @classmethod
    def _ignore_case(cls, mode: object) -> object:
        return mode.lower() if isinstance(mode, str) else mode

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Return the settings in `path`. Other keys, such as `origin`, are ignored."""
        try:
            data = yaml.safe_load(path.read_bytes())
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            raise MapError(f"Cannot read {path} as YAML: {error}") from error
        if not isinstance(data, dict) or "image" not in data:
            raise MapError(
                f"{path.name} is not a ROS occupancy map. Give the keys image and resolution."
            )
        return cls.from_dict({key: data[key] for key in cls.model_fields if key in data}, path)

    def get_image_path(self, yaml_path: Path) -> Path:
        """Return the image's path; a relative one starts at the directory of `yaml_path`."""
        return yaml_path.parent / expand_user_path(self.image)


def build_map(path: Path, options: MapOptions) -> Map:
    """Return the map of a mask file, with one cell for each pixel."""
    suffix, cell_m = path.suffix.lower(), options.cell_m
    warnings: list[str] = []
    blocked: ArrayLike
    try:
        if suffix in ROS_SUFFIXES:
            config = RosMapConfig.from_file(path)
            if cell_m not in (MapOptions.cell_m, config.resolution):
                raise MapError(
                    f"cell_m is {cell_m:g}, but {path.name} has a resolution of "
                    f"{config.resolution:g} m. Leave out cell_m."
                )
            path, cell_m = config.get_image_path(path), config.resolution
            blocked = _read_occupancy_image(path, config)
        elif suffix in IMAGE_SUFFIXES:
            blocked, warnings = read_image_mask(path, options.blocks)
            if blocked.all():
                raise NoFreeCellsError(
                    f"{path.name} has no free pixels: it is all {options.blocks}, the colour that "
                    "blocks. Draw the free space, or set blocks to the other colour."
                )
            opposite = "white" if options.blocks == "black" else "black"
            warnings.append(
                f"{options.blocks.title()} pixels block. For the reverse, set blocks to {opposite}."
            )
        elif suffix == ".npy":
            # Memory-mapped, so that its size is checked before it is read. This never unpickles.
            blocked = np.lib.format.open_memmap(path, mode="r")
        else:
            blocked = read_mask(path)
    except MapError:
        raise
    except (OSError, TypeError, *CORRUPT_FILE_ERRORS) as error:
        raise MapError(
            f"Cannot read {path.name} as a {path.suffix.lower()} mask ({error}). It may be "
            "truncated or have the wrong suffix: save it again."
        ) from error
    grid_map = Map.from_mask(blocked, cell_m=cell_m, clearance_price=options.clearance_price)
    grid_map.report.warnings.extend(warnings)
    return grid_map


def _read_occupancy_image(path: Path, config: RosMapConfig) -> NDArray[np.bool_]:
    """Return the occupied pixels as nav2's map server reads them, with the unknown ones masked."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise MapError(f"The ROS map's image is {path.name}. Save it as a PGM or PNG file.")
    image = load_image(path)
    if has_16_bits(image):
        levels, unknown = np.asarray(image) / 257, np.zeros(image.size[::-1], bool)
    else:
        rgba = np.asarray(image.convert("RGBA"))
        levels, unknown = rgba[..., :3].mean(axis=2, dtype=np.float32), rgba[..., 3] < 255
    if config.mode == "raw":
        occupancy = levels / 100
        unknown |= levels > 100
    else:
        occupancy = levels / 255 if config.negate else (255 - levels) / 255
    if config.mode == "trinary" and not config.negate:
        # ROS 2 has saved maps with free_thresh 0.25, under which their own unknown grey is free.
        unknown |= levels == ROS_UNKNOWN_LEVEL
    occupied = occupancy > config.occupied_thresh
    if config.mode == "trinary":  # in the other modes, nav2 can plan through these pixels
        unknown |= ~occupied & (occupancy >= config.free_thresh)
    if (occupied | unknown).all():
        raise MapError(
            f"{path.name} has no free pixels with negate = {config.negate:d} and free_thresh = "
            f"{config.free_thresh:g}. Correct those keys in its YAML file."
        )
    return np.ma.masked_array(occupied, unknown)
