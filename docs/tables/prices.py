"""The tables of learned prices."""

from records import RECORDS, Rows, format_rate, read_json, read_records

from wavesearch.prices.scoring import AgreementSummary, create_score_row

PRICE_LABELS = {
    "default": "Default",
    "surface table": "By hand, on `surface`",
    "way table": "By hand, on `way`",
    "footways": "`footways`",
}


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    record = read_json(RECORDS / "prices/scores.json")
    cities = {name.title(): scores for name, scores in record["cities"].items()}
    details = {
        (price, city): create_score_row("", "", AgreementSummary(**scores["agreement"][price]))
        for city, scores in cities.items()
        for price in PRICE_LABELS
    }
    seconds = {f"{count} tracks": value for count, value in record["training_cpu_seconds"].items()}
    return {
        "footways": [
            {"Price": label} | {city: details[price, city]["Within 3 m, %"] for city in cities}
            for price, label in PRICE_LABELS.items()
        ],
        "footways-details": [
            {"City": city, "Price": PRICE_LABELS[price]}
            | {key: row[key] for key in ("Found", "Gain, points", "Fréchet, m")}
            for (price, city), row in details.items()
            if price.startswith("footways")
        ],
        "hidden-prices": [
            {"Price": name.capitalize()}
            | {city: format_ratio(scores["recovery"][name]) for city, scores in cities.items()}
            | {"Training, CPU-s": f"{seconds[name]:.0f}" if name in seconds else None}
            for name in ("default", *seconds)
        ],
        "footways-solved": [
            {
                "Routes": name,
                "Solved": format_rate(scores.solved.rate),
                "Cost ÷ optimum": scores.cost_ratio and f"{scores.cost_ratio.mean:.4f}",
            }
            for name, scores in read_records("prices").items()
        ],
    }


def format_ratio(ratio: dict) -> str:
    """Return a mean and the half-width of its 95 % interval."""
    return f"{ratio['value']:.3f} ± {ratio['interval'][1] - ratio['value']:.3f}"
