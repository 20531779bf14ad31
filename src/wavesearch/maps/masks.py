"""Maps without a georeference: PNG and PGM images, ROS occupancy maps, .npy and Moving AI files."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pydantic
import yaml
from numpy.typing import ArrayLike, NDArray
from PIL import Image, PngImagePlugin, PpmImagePlugin

from wavesearch.arrays import Mask
from wavesearch.config import BaseConfig
from wavesearch.errors import MapError
from wavesearch.files import CORRUPT_FILE_ERRORS, expand_user_path
from wavesearch.maps.grid_map import Map, validate_map_size
from wavesearch.maps.load import IMAGE_SUFFIXES, ROS_SUFFIXES, MapOptions
from wavesearch.maps.movingai import read_mask

_ROS_UNKNOWN_LEVEL = 205  # the grey that ROS's map savers write for unexplored cells
_MIN_GREY_AREA = 0.01  # as a fraction of the image; smaller areas are markers or JPEG artefacts
_MIN_GREY_CONTRAST = 0.12  # as a fraction of the image's range; closer levels count as one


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
    suffix, cell_m, warnings = path.suffix.lower(), options.cell_m, []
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
            blocked = _read_two_level_image(path, options.blocks)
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


def _load_image(path: Path) -> Image.Image:
    """The format's own class is used, since `Image.open` has a lower size limit than MAX_CELLS."""
    is_png = path.suffix.lower() == ".png"
    image_class = PngImagePlugin.PngImageFile if is_png else PpmImagePlugin.PpmImageFile
    with image_class(path) as image:
        validate_map_size(image.height, image.width)
        if image.tile:
            image.verify()  # decoding does not check the checksums of the pixel data
    with image_class(path) as image:
        return image.copy()


def _has_16_bits(image: Image.Image) -> bool:
    """Converting such an image to another mode would clip its values."""
    return image.mode.startswith("I")


def _read_occupancy_image(path: Path, config: RosMapConfig) -> NDArray[np.bool_]:
    """Return the occupied pixels as map_server reads them, with the unknown ones masked."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise MapError(f"The ROS map's image is {path.name}. Save it as a PGM or PNG file.")
    image = _load_image(path)
    if _has_16_bits(image):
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
        unknown |= levels == _ROS_UNKNOWN_LEVEL
    occupied = occupancy > config.occupied_thresh
    unknown |= ~occupied & (occupancy >= config.free_thresh)
    if (occupied | unknown).all():
        raise MapError(
            f"{path.name} has no free pixels with negate = {config.negate:d} and free_thresh = "
            f"{config.free_thresh:g}. Correct those keys in its YAML file."
        )
    return np.ma.masked_array(occupied, unknown)


def _read_two_level_image(path: Path, blocks: str) -> Mask:
    """Threshold midway between the darkest and lightest pixel. Transparent pixels are free."""
    image = _load_image(path)
    if _has_16_bits(image):
        levels, opaque = np.asarray(image), np.ones(image.size[::-1], bool)
    else:
        levels, alpha = map(np.asarray, image.convert("RGBA").convert("LA").split())
        opaque = alpha >= 128
    visible, threshold = levels[opaque], 128.0
    if visible.size and (darkest := int(visible.min())) < (lightest := int(visible.max())):
        threshold = (darkest + lightest) / 2
        if (grey := _find_grey_level(levels, opaque, darkest, lightest)) is not None:
            raise MapError(
                f"{path.name} has areas of the grey level {grey}, between {darkest} and "
                f"{lightest}, which may be free, blocked or unknown. If it is a ROS occupancy map, "
                "load its YAML file, which blocks unknown cells. Otherwise recolour those areas "
                "black or white, or apply your own threshold with Map.from_mask."
            )
    blocked: Mask = opaque & ((levels < threshold) if blocks == "black" else (levels >= threshold))
    if blocked.all():
        raise NoFreeCellsError(
            f"{path.name} has no free pixels: it is all {blocks}, the colour that blocks. "
            "Draw the free space, or set blocks to the other colour."
        )
    return blocked


def _find_grey_level(levels: NDArray[Any], opaque: Mask, darkest: int, lightest: int) -> int | None:
    """Return a level that is a third class of pixels, or None in a two-level image.

    Anti-aliasing and JPEG noise also produce grey pixels, but no large uniform areas of them.
    """
    intermediate = levels[opaque & (levels > darkest) & (levels < lightest)]
    if not intermediate.size:
        return None
    if (intermediate == _ROS_UNKNOWN_LEVEL).all() and lightest == 254:  # ROS's exact palette
        return _ROS_UNKNOWN_LEVEL
    inner = levels[1:-1, 1:-1]
    is_uniform = opaque[1:-1, 1:-1].copy()
    for neighbours in levels[:-2, 1:-1], levels[2:, 1:-1], levels[1:-1, :-2], levels[1:-1, 2:]:
        is_uniform &= neighbours == inner
    values, counts = np.unique(inner[is_uniform], return_counts=True)
    area_levels = values[counts >= _MIN_GREY_AREA * levels.size]
    brightness = (area_levels - darkest) / (lightest - darkest)
    # Noise widens the range, so each level is compared with the darkest and lightest large area.
    black, white = brightness.min(initial=0.25), brightness.max(initial=0.75)
    is_grey = (brightness > black + _MIN_GREY_CONTRAST) & (brightness < white - _MIN_GREY_CONTRAST)
    return int(area_levels[is_grey][0]) if is_grey.any() else None
