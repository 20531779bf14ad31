"""The tables of the recorded comparisons."""

from records import RECORDS, Rows

from wavesearch.comparison import views
from wavesearch.comparison.published import create_published_rows
from wavesearch.comparison.results import Comparison
from wavesearch.render.tables import format_table

CITY_COMPARISONS = {"helsinki-256": "Helsinki, held out", "monaco-256": "Monaco, unseen"}


def create_blocks() -> dict[str, str]:
    """Return the text of each block, by its name in the docs."""
    cities = {name: Comparison.read(RECORDS / "baselines" / name) for name in CITY_COMPARISONS}
    division = Comparison.read(RECORDS / "baselines/division")
    return {
        **{
            name: f"{views.format_results_table(comparison)}\n\n"
            + format_table(views.create_length_rows(comparison))
            for name, comparison in cities.items()
        },
        "iterating": format_table(_create_length_rows(cities)),
        "division": f"{format_table(views.create_map_size_rows(division))}\n\n"
        + views.format_caption(division),
        "ablations": views.format_results_table(Comparison.read(RECORDS / "ablations")),
        "as-published": format_table(create_published_rows()),
    }


def _create_length_rows(cities: dict[str, Comparison]) -> Rows:
    rows: dict[str, dict[str, object]] = {}
    for name, comparison in cities.items():
        for entry in comparison.entries:
            buckets = entry.report.rules[entry.report.rule].bands.values()
            rows.setdefault(entry.name, {"Solved, %": entry.name}).update(
                {
                    CITY_COMPARISONS[name]: entry.report.solved.rate.format_percent_interval(),
                    f"{CITY_COMPARISONS[name].partition(',')[0]} by length": ", ".join(
                        f"{100 * bucket.share:.0f}" for bucket in buckets
                    ),
                }
            )
    return list(rows.values())
