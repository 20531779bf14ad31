"""The flags of `eval` and `gif` that come from the author's scripts. See docs/upstream.md."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Crops = Annotated[
    Path | None,
    Option(
        help="Upstream: take the routes from this directory of the author's bundle. His defaults "
        "then apply; see docs/upstream.md.",
        show_default="for a .pt file, that of its own store",
    ),
]
StoreName = Annotated[
    str | None,
    Option(
        help="Upstream: a route store in --crops.",
        show_default="c4_256_val; for a .pt file without --crops, its own store",
    ),
]
SplitName = Annotated[
    Literal["test", "val", "train"] | None,
    Option(help="The district's region.", show_default="test; on an upstream store, val"),
]
Tag = Annotated[str | None, Option(help="Upstream: added to the names of the output files.")]
Start = Annotated[
    str,
    Option(
        metavar="PASS",
        help="Upstream: begin at this pass number, or at first_back, on the teacher's scratchpad.",
    ),
]
Checkpoint = Annotated[Path | None, Option(help="Upstream: load this .pt file in place of RUN.")]
Grid = Annotated[int | None, Option(help="Upstream: cells per side, which is half of --window.")]
SavePads = Annotated[Path | None, Option(help="Upstream: write the final scratchpads to an .npz.")]
CleanupRun = Annotated[
    str | None, Option(help="Upstream: a published network that adds one DRAW pass.")
]
CleanupInput = Annotated[
    Literal["final", "draw_in"],
    Option(help="Upstream: that pass reads the final scratchpad, or the input of DRAW."),
]
