"""The table of the check against osmnx's walking graph."""

from records import RECORDS, Rows, read_json


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    rows: Rows = [
        {
            "File": name,
            "Nodes": f"{metrics['outdoor_nodes']:,}",
            "Outdoor pairs connected": f"{metrics['outdoor_graph']['connected_fraction']:.2%}",
            "All pairs connected": f"{metrics['whole_graph']['connected_fraction']:.2%}",
            "Length ratio": "{median:.2f} ({p5:.2f}–{p95:.2f})".format(**metrics["length_ratio"]),
            "Illegal routes": f"{len(metrics['illegal_routes'])} of {metrics['routes']}",
        }
        for name, metrics in read_json(RECORDS / "walk-graph.json")["files"].items()
    ]
    return {"walk-graph": rows}
