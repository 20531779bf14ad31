"""The tables of the benchmark records."""

from typing import Any

from records import RECORDS, Rows, read_json


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    return {
        "map-loading": create_loading_rows(),
        "page-speed": create_page_rows(),
        "commands": create_command_rows(),
        "training-speed": create_training_rows(),
        "gpu-speed": create_gpu_rows(),
        **create_speed_tables(),
    }


def create_gpu_rows() -> Rows:
    record = read_json(RECORDS / "speed-cuda.json")
    return [
        {
            "Recipe": training["recipe"],
            "ms a training step": training["ms"],
            "Run": rollout["run"],
            "ms a route, batched": rollout["ms"],
            "Solved": f"{rollout['solved']}/{record['n']}",
        }
        for training, rollout in zip(record["training"], record["rollouts"], strict=True)
    ]


def create_speed_tables() -> dict[str, Rows]:
    record = read_json(RECORDS / "speed.json")
    ratios = {(row["planner"], _format_setting(row)): row["onnx"] for row in record["ratios"]}
    windows: dict[str, dict[str, object]] = {}
    for row in record["races"]:
        name, setting = row["planner"], _format_setting(row)
        ratio = f" ({ratios[name, setting]}×)" if (name, setting) in ratios else ""
        windows.setdefault(name, {"Planner": name})[setting] = f"{row['ms']:.1f}{ratio}"
    for row in record["memory"]:
        windows[row["planner"]]["Peak MB"] = row["peak_mb"]
    exact_ms = {row["apart_m"]: row["ms"] for row in record["distances"] if not row["tokens"]}
    return {
        "speed-windows": list(windows.values()),
        "speed-distances": [
            {
                "Distance, m": row["apart_m"],
                "Run": row["planner"],
                "Found": f"{row['found']}/{row['n']}",
                "ms": f"{row['ms']:,.0f}",
                "Tokens": f"{row['tokens']:,}",
                "µs per token": f"{1000 * row['ms'] / row['tokens']:.2f}",
                "exact, ms": f"{exact_ms[row['apart_m']]:,.0f}",
            }
            for row in record["distances"]
            if row["tokens"]
        ],
    }


def create_command_rows() -> Rows:
    rows: dict[str, dict[str, object]] = {}
    for row in read_json(RECORDS / "commands.json")["costs"]:
        size = f"{row['size']:,} {row['unit']}: " if row["size"] else ""
        table_row = rows.setdefault(
            row["item"], {"Item": f"`{row['item']}`", "Small": "", "Large": ""}
        )
        table_row["Large" if table_row["Small"] else "Small"] = (
            f"{size}{row['wall_s']:.3g} s, {row['peak_mb']:,} MB"
        )
    return list(rows.values())


def create_training_rows() -> Rows:
    rows: dict[str, dict[str, object]] = {}
    titles = {(1, 1): "One thread", (1, 2): "Two threads", (2, 1): "Two processes"}
    for row in read_json(RECORDS / "training-speed.json")["rows"]:
        table_row = rows.setdefault(row["recipe"], {"ms a step": row["recipe"]})
        table_row[titles[row["processes"], row["threads"]]] = row["ms"]
    return list(rows.values())


def _format_setting(row: dict[str, Any]) -> str:
    threads = "1 thread" if row["threads"] == 1 else f"{row['threads']} threads"
    return f"{threads}, {'batched' if row['batched'] else 'singly'}"


def create_loading_rows() -> Rows:
    record = read_json(RECORDS / "map-loading.json")
    comparison = record["beside_osmnx"]
    cases = {
        **record["files"],
        **{f"generated town, {name}": metrics for name, metrics in record["generated"].items()},
        "a `bbox` of the larger one": record["cut_of_20_km2"],
        f"{comparison['file']}, buildings only": comparison["wavesearch"],
        "the same with osmnx and rasterio (mask only)": comparison["osmnx_and_rasterio"],
        "warm `wavesearch route` on Monaco, endpoints 250 m apart": record["warm_route"],
    }
    titles = {"km2": "Grid, km²", "wall_s": "Wall, s", "cpu_s": "CPU, s", "peak_gb": "Peak GB"}
    return [
        {"Map": name} | {title: metrics.get(key) for key, title in titles.items()}
        for name, metrics in cases.items()
    ]


def create_page_rows() -> Rows:
    record = read_json(RECORDS / "page.json")
    clicks, clients, memory = (record[key] for key in ("clicks", "clients", "memory"))
    resident_mb = memory["resident_mb"]
    rows = [
        (
            f"From a click to {title}",
            clicks["n"],
            "median {median} ms, worst {worst}".format(**clicks[key]),
        )
        for key, title in (("first_pass_ms", "the first pass"), ("route_ms", "a 256 m route"))
    ]
    memory_text = f"{resident_mb[0]} MB before, {resident_mb[-1]} after, {max(resident_mb)} at most"
    rows += [
        (f"{clients['at_once']} clients at once", clients["n"], f"{clients['right']} correct"),
        ("Memory", memory["n"], memory_text),
    ]
    return [dict(zip(["What", "Routes", record["hardware"]], row, strict=True)) for row in rows]
