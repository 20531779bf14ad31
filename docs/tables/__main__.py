"""Write the tables of the README and the docs from the committed records: `make tables`."""

import sys

import baselines
import benchmarks
import ladder
import latent
import prices
import published
import recipe_keys
import results
import timings
import walk_graph
import walkers
import worked_example
from records import ROOT

from wavesearch.files import write_text
from wavesearch.render.tables import format_table, replace_blocks

blocks = baselines.create_blocks()
for module in (
    results,
    latent,
    published,
    benchmarks,
    timings,
    walk_graph,
    prices,
    walkers,
    recipe_keys,
    ladder,
    worked_example,
):
    blocks |= {name: format_table(rows) for name, rows in module.create_tables().items()}
for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
    text = page.read_text(encoding="utf-8")
    if (updated_text := replace_blocks(text, blocks)) != text:
        if "--check" in sys.argv:
            sys.exit(f"{page.name} differs from the records. Run `make tables`.")
        write_text(page, updated_text)
if "--check" not in sys.argv:
    walkers.write_walker_plots()
