"""wavesearch route"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from wavesearch.cli import options
from wavesearch.cli.outputs import (
    check_outputs_differ_from_inputs,
    report_written,
    validate_output_files,
)
from wavesearch.errors import InputError
from wavesearch.routing.endpoints import parse_endpoint

if TYPE_CHECKING:
    from wavesearch.routing.router import Router
    from wavesearch.search.route import Route

_CELL_HELP = "On a map with no georeference, ROW,COLUMN."


def route(
    file: Annotated[Path, Argument(metavar="MAP", help=options.MAP_HELP)],
    start: Annotated[
        str | None, Option("--from", metavar="LAT,LON", help=f"The start. {_CELL_HELP}")
    ] = None,
    goal: Annotated[
        str | None, Option("--to", metavar="LAT,LON", help=f"The goal. {_CELL_HELP}")
    ] = None,
    pairs: Annotated[
        Path | None,
        Option(
            metavar="TABLE",
            help="Many routes: a CSV or .xlsx with from_lat, from_lon, to_lat, to_lon.",
        ),
    ] = None,
    planner: Annotated[str, Option(metavar="RUN", help=options.PLANNER_HELP)] = "frontier",
    out: Annotated[
        list[Path] | None,
        Option(
            metavar="<path>",
            help=".geojson, .gpx, .png or .gif; with --pairs, .csv, .geojson or .gpx. "
            "May be repeated.",
        ),
    ] = None,
    gif: Annotated[Path | None, Option(help="Also animate the search.")] = None,
    obstacles: options.ObstacleRule = None,
    prefer: options.Prefer = None,
    bbox: options.Bbox = None,
    crs: options.Crs = None,
    blocks: options.Blocks = "black",
    cell_m: Annotated[float, Option(help="The side of a cell in metres.")] = 1.0,
    engine: options.Engine = "auto",
    device: options.Device = "cpu",
    threads: options.Threads = None,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Find a walking route on a map, or one for each row of a table.

    Exits with 1 unless every route is found.
    """
    if not ((start and goal and not pairs) or (pairs and not (start or goal))):
        raise InputError("Give both --from and --to, or else --pairs.")
    endpoint_texts = [text for text in (start, goal) if text]
    for text in endpoint_texts:  # before the map is loaded, which is slow
        parse_endpoint(text)

    from wavesearch.maps.georeference import BoundingBox
    from wavesearch.maps.load import MapOptions
    from wavesearch.planners import load_planner
    from wavesearch.prices.preference import load_preference
    from wavesearch.routing.export import IMAGE_SUFFIXES, VECTOR_SUFFIXES
    from wavesearch.routing.router import Router

    outputs = [*(out or []), *filter(None, [gif])]
    validate_output_files([gif] if gif else [], [".gif"])
    validate_output_files(outputs, (*VECTOR_SUFFIXES, *([".csv"] if pairs else IMAGE_SUFFIXES)))
    parsed_bbox = None if bbox is None else BoundingBox.parse(bbox)
    loaded_planner = load_planner(
        planner, engine=engine, device=device, threads=threads, trust_code=trust_code
    )
    router = Router(
        file,
        loaded_planner,
        MapOptions(bbox=parsed_bbox, cell_m=cell_m, crs=crs, blocks=blocks),
        obstacles=obstacles,
        prefer=load_preference(prefer, loaded_planner) if prefer else None,
    )
    check_outputs_differ_from_inputs(outputs, [*router.input_paths, *filter(None, [pairs])])
    if not router.is_georeferenced and any(
        path.suffix.lower() in VECTOR_SUFFIXES for path in outputs
    ):
        raise InputError(
            f"{file.name} has no georeference, which GeoJSON and GPX need. "
            "Write an image or a table, or use --json for the route's cells."
        )
    if pairs:
        all_found = _report_table(router, pairs, outputs, as_json)
    else:
        in_cells = not router.is_georeferenced
        endpoints = [parse_endpoint(text, in_cells=in_cells) for text in endpoint_texts]
        all_found = _report_route(router, router.route(*endpoints), outputs, as_json)
    for warning in router.warnings:
        print(warning, file=sys.stderr)
    if not all_found:
        raise Exit(1)


def _report_route(router: Router, result: Route, outputs: Sequence[Path], as_json: bool) -> bool:
    """Write and print one route, and return whether it was found."""
    from wavesearch.routing import export

    properties = {"planner": router.planner.name, **export.summarize_route(result)}
    feature = export.RouteFeature(properties, export.get_lonlat_line(result))
    written = []
    for path in outputs:
        if path.suffix.lower() in export.IMAGE_SUFFIXES:
            export.write_route_image(path, result, router.planner)
        elif feature.line:
            export.write_route_features(path, [feature], router.attribution)
        else:
            print(f"There is no route to write to {path}.", file=sys.stderr)
            continue
        written.append(str(path))
    if as_json:
        line = (
            {"lonlat": feature.line}
            if router.is_georeferenced
            else {"cells": result.polyline.tolist()}
        )
        print(json.dumps({**properties, **line, "files": written}))
    else:
        length = f", {result.length_m:.1f} m" if result.status == "found" else ""
        summary = f"{result.status}{length}, {result.passes} passes ({router.planner.name})"
        print(*filter(None, [summary, result.reason, *result.notes]), sep="\n")
    report_written(*written)
    return result.status == "found"


def _report_table(router: Router, table_path: Path, outputs: Sequence[Path], as_json: bool) -> bool:
    """Route, write and print each row of a table, and return whether all were found."""
    from wavesearch.routing.export import format_csv, write_route_features
    from wavesearch.routing.pair_table import PairTable

    table = PairTable.read(table_path, in_cells=not router.is_georeferenced)
    for warning in table.warnings:
        print(warning, file=sys.stderr)
    features = router.route_table(table)
    for path in outputs:
        write_route_features(path, features, router.attribution)
        report_written(path)
    if as_json:
        print(json.dumps([feature.properties for feature in features]))
    elif not outputs:
        print(format_csv(features), end="")
    found_count = sum(feature.properties["status"] == "found" for feature in features)
    print(f"Found {found_count} of {len(features)} routes.", file=sys.stderr)
    return found_count == len(features)
