"""wavesearch build"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavesearch.cli import options, outputs
from wavesearch.errors import InputError
from wavesearch.files import expand_user_path


def build(
    source: Annotated[
        str | None,
        Argument(
            metavar="MAP",
            help="A map file, a district's TOML or a packaged district.",
            show_default="every packaged district that needs no download",
        ),
    ] = None,
    output_directory: Annotated[Path, Option("--out", help="The directory to write to.")] = Path(),
    obstacles: options.ObstacleRule = None,
    bbox: options.Bbox = None,
    crs: options.Crs = None,
    blocks: options.Blocks = "black",
    window: Annotated[int, Option(help="The window size in metres.")] = 256,
    n: Annotated[int, Option(min=1, help="Routes in each set.")] = 500,
    geotiff: Annotated[bool, Option("--geotiff", help="Write the planes for a GIS too.")] = False,
    portable: Annotated[
        bool, Option("--portable", help="Write the built district too, for another machine.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Make a district of a map file, to train and score on.

    It holds out rectangles, samples routes there, and writes a TOML file and an image.
    """
    from wavesearch.maps.georeference import BoundingBox
    from wavesearch.render.planes import planes_picture
    from wavesearch.routes.building import DistrictBuild, list_offline_districts
    from wavesearch.routes.district import is_district, list_input_files, load_district
    from wavesearch.routes.sampling import validate_window_size

    validate_window_size(window)
    outputs.validate_output_directory(output_directory)
    is_map_file = bool(source and not is_district(source))
    if not is_map_file and (bbox or obstacles or crs or blocks != "black"):
        raise InputError(
            "--bbox, --obstacles, --crs and --blocks apply to a map file. For a district, set "
            "them in its TOML file."
        )
    map_options = {
        "obstacles": obstacles or "walk",
        "bbox": BoundingBox.parse(bbox) if bbox else None,
        "crs": crs,
        "blocks": blocks,
    }
    results: list[object] = []
    for name in [source] if source else list_offline_districts():
        path = expand_user_path(name)
        if is_map_file:
            result = DistrictBuild.from_map_file(
                path, map_options, output_directory, window_size=window, n=n
            )
        else:
            district = load_district(name, classes=bool(source or geotiff or portable))
            result = DistrictBuild.from_district(district, window_size=window, n=n)
        if source and geotiff and not result.district.ground.georeference:
            raise InputError(f"{result.district.name} has no georeference. Leave out --geotiff.")
        writers = result.get_writers(
            output_directory,
            render_planes=planes_picture if source else None,
            geotiff=geotiff,
            portable=portable,
        )
        outputs.check_outputs_differ_from_inputs(list(writers), list_input_files(path))
        for target, write in writers.items():
            output_directory.mkdir(parents=True, exist_ok=True)
            write(target)
        if not as_json:
            print("\n" * bool(results) + str(result), flush=True)
        results.append(result.to_json() | {"files": list(map(str, writers))})
        outputs.report_written(*writers)
    if as_json:
        print(json.dumps(results, indent=1))
