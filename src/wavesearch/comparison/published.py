"""The figures that the published system's author reports. None of them was measured here."""

from __future__ import annotations

from wavesearch.render.tables import format_table

_HEADERS = ("Solved, % (as published)", "Rule", "De Pijp, held out", "Unseen", "House maze")
_ROWS = (
    ("Looped, 8.86 M parameters", "cell", 77.6, 59.6, 50.8),
    ("Looped, 8.86 M parameters", "polyline", 76.4, 56.8, 44.0),
    ("The same trunk in one pass", "cell", 46.0, 34.6, 17.8),
    ("The same trunk in one pass", "polyline", 37.4, 31.4, 16.4),
    ("Qwen3-VL-2B, LoRA on 19,309 routes", "polyline", 49.6, None, None),
    ("Qwen3-VL-2B, zero-shot, first 200 routes", "polyline", 2.5, None, None),
    ("Straight line", "polyline", 27.6, 27.8, 21.2),
)


def create_published_rows() -> list[dict[str, object]]:
    """Return one row for each published planner and rule."""
    return [dict(zip(_HEADERS, row, strict=True)) for row in _ROWS]


def format_published_table() -> str:
    """Return the published figures, as a table and a caption."""
    return (
        f"{format_table(create_published_rows())}\n\nThe author's figures, not measured here: "
        "Amsterdam, 256 m windows, 500 routes, one seed. They come from other networks and other "
        "routes, so they rank nothing against ours."
    )
