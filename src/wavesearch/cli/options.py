"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Context, Option

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
DISTRICT_HELP = (
    "A shipped district, a district's TOML or directory, any map file, a Moving AI .scen file, "
    "an .npz file of routes, Maze-Hard's file, or a generator: maze-untrained, division, "
    "maze-unique, easy-to-hard-SIZE or price-fields."
)
MAP_HELP = "A map file of any kind, or a district's name, TOML or directory."
PLANNER_HELP = (
    "A run's name (such as frontier), directory or Hub id; a released .pt file; exact; your own "
    "FILE.py:NAME; or paths:FILE.jsonl."
)

RunName = Annotated[str, Argument(metavar="RUN", help=PLANNER_HELP)]
Pairs = Annotated[
    str,
    Option(
        metavar="KIND",
        help="thirds (windows, in thirds by detour), short or no-route; or, on the whole map, "
        "anywhere or a range in metres such as 2000-4000.",
    ),
]
SplitName = Annotated[Literal["test", "val", "train"], Option(help="Which region of the district.")]
Window = Annotated[
    int | None,
    Option(
        "--window",
        "--img-size",
        min=1,
        help="The side of a window in metres.",
        show_default="the run's, or 256",
    ),
]
ObstacleRule = Annotated[
    Literal["walk", "buildings"] | None,
    Option(help="What blocks.", show_default="the district's rule; walk for a map file"),
]
Bbox = Annotated[
    str | None, Option(metavar="W,S,E,N", help="The part of a map file to use, in degrees.")
]
Crs = Annotated[
    str | None, Option(help="The coordinate system of a file that names none, as EPSG:28992.")
]
Blocks = Annotated[Literal["black", "white"], Option(help="The colour of a PNG's obstacles.")]
Prefer = Annotated[
    str | None,
    Option(
        metavar="RUN",
        help="Other prices: footways, a run of `train prices`, or quiet, which avoids road noise.",
    ),
]
Examples = Annotated[
    list[str] | None,
    Option(
        metavar="PATH",
        help="Tracks: a GPX, TCX, GeoJSON or other line file, or a directory. May be repeated.",
    ),
]
NameFiles = Annotated[
    bool, Option("--name-files", help="Print each file of --examples, and whether it was used.")
]
Seed = Annotated[int, Option(min=0, help="The route set's seed.")]
Threads = Annotated[int | None, Option(min=1, help="For the network.", show_default="every core")]
Device = Annotated[str, Option(help="For the network: cpu, cuda, mps, …")]
Engine = Annotated[
    Literal["auto", "onnx", "torch"],
    Option(help="What runs the network. auto is onnx on a CPU, where that is installed."),
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Allow a run from another user to import its Python file.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def is_given(context: Context, option_name: str) -> bool:
    """Return whether the command line sets the option, as opposed to leaving its default."""
    source = context.get_parameter_source(option_name)
    return source is not None and source.name == "COMMANDLINE"
