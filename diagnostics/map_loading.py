"""Time the loading of maps, each in a new process with an empty cache.

python diagnostics/map_loading.py --help
"""

import math
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wavesearch.benchmarks.measurement import (
    TOWN_WEST,
    compute_medians,
    generate_town,
    measure_command,
    measure_resources,
    run_in_subprocess,
    use_empty_cache,
)
from wavesearch.cli import run_command
from wavesearch.files import compute_file_digest, get_packaged_path, write_json
from wavesearch.hardware import describe_hardware

type Metrics = dict[str, float]
type Loader = Callable[..., int]  # returns the number of cells

MONACO_ENDPOINTS = ("--from", "43.7345,7.4180", "--to", "43.7359,7.4204")  # 250 m apart
TOWN_CROP = (TOWN_WEST, 0, TOWN_WEST + 0.005, 0.005)


def load_with_wavesearch(path: Path, obstacles: str, bbox: tuple[float, ...] | None = None) -> int:
    from wavesearch.maps.load import load_map

    return load_map(path, obstacles=obstacles, bbox=bbox).blocked.size


def load_with_osmnx(path: Path) -> int:
    """The common recipe. It builds only the mask: no price, coverage, report or cache entry."""
    import osmnx
    from rasterio import features, transform

    buildings = osmnx.features_from_xml(path, tags={"building": True})
    buildings = osmnx.projection.project_gdf(buildings[buildings.geom_type != "Point"])
    west, south, east, north = buildings.total_bounds
    shape = math.ceil(north - south), math.ceil(east - west)
    affine = transform.from_origin(west, north, 1, 1)
    return int(features.rasterize(buildings.geometry, shape, transform=affine, dtype="uint8").size)


LOADER_IMPORTS: dict[Loader, tuple[str, ...]] = {
    load_with_wavesearch: ("wavesearch.maps.load", "wavesearch.maps.osm.source", "pyproj"),
    load_with_osmnx: ("osmnx", "rasterio.features"),
}


def measure_loader(loader: Loader, *arguments: object) -> Metrics:
    """Return the metrics of one load. Its times include the imports, which are also given alone."""
    with use_empty_cache(), measure_resources() as total:
        with measure_resources() as imports:
            for module_name in LOADER_IMPORTS[loader]:
                import_module(module_name)
        cell_count = loader(*arguments)
    return {
        "km2": cell_count / 1e6,
        "wall_s": total["wall_s"],
        "cpu_s": total["cpu_s"],
        "imports_cpu_s": imports["cpu_s"],
        "peak_gb": (total["peak_mb"] or 0) * 2**20 / 1e9,
    }


def measure_map_loading(
    files: Annotated[list[Path] | None, Argument(help="Beside Helsinki and Monaco.")] = None,
    xml: Annotated[Path | None, Option(help="An OSM XML file to time osmnx on too.")] = None,
    planner: Annotated[str, Option(help="For the timed `wavesearch route`.")] = "frontier",
    repeats: Annotated[int, Option(min=1, help="Each metric is the median of these.")] = 3,
    output_path: Annotated[Path, Option("--out", help="The record.")] = Path("map-loading.json"),
) -> None:
    """Time loading maps, its growth with area, osmnx with rasterio, and one warm route."""

    def measure(*arguments: object, loader: Loader = load_with_wavesearch) -> Metrics:
        runs = [run_in_subprocess(measure_loader, loader, *arguments) for _ in range(repeats)]
        print(*arguments, metrics := compute_medians(runs), flush=True)
        return metrics

    helsinki, monaco = (
        get_packaged_path(f"data/extracts/{name}.osm.pbf") for name in ("helsinki", "monaco")
    )
    record: dict[str, Any] = {"hardware": describe_hardware(), "repeats": repeats}
    record["files"] = {
        path.name: {"sha256": compute_file_digest(path), **measure(path, "walk")}
        for path in [helsinki, monaco, *(files or [])]
    }
    with tempfile.TemporaryDirectory() as directory:
        towns = [generate_town(Path(directory), km2) for km2 in (2, 20)]
        record["generated"] = {town.name: measure(town, "walk") for town in towns}
        record["cut_of_20_km2"] = measure(towns[1], "walk", TOWN_CROP)
    if xml:
        record["beside_osmnx"] = {
            "file": xml.name,
            "wavesearch": measure(xml, "buildings"),
            "osmnx_and_rasterio": measure(xml, loader=load_with_osmnx),
        }
    route_arguments = ("route", monaco, *MONACO_ENDPOINTS, "--planner", planner)
    measure_command(*route_arguments)  # fills the caches
    route_runs = [measure_command(*route_arguments) for _ in range(repeats)]
    record["warm_route"] = {"planner": planner, **compute_medians(route_runs)}
    print("wavesearch route", record["warm_route"])
    write_json(output_path, record)


if __name__ == "__main__":
    run_command(measure_map_loading)
