"""A run's model card. Its two tables are generated from the run's config and records."""

from __future__ import annotations

import json
import re
from importlib import import_module

from wavesearch.errors import RunError
from wavesearch.evaluation.record import EvaluationRecord
from wavesearch.files import write_text
from wavesearch.render.tables import escape_markdown, format_block, format_table, replace_blocks
from wavesearch.runs.run import CARD_FILE, Run

_PLANNER_TEMPLATE = """\
---
library_name: wavesearch
tags: [path-planning]
---

# {title}

A `{network}` network of wavesearch. Given a map, a start and a goal, it finds a route.

```python
import wavesearch as ws

planner = ws.load_planner({name_literal})
```

## Training

<!-- training -->
<!-- /training -->

`config.json` holds the whole recipe, and the regions that were held out.

![Loss and validation routes solved, by step](training.png)

## Results

<!-- results -->
<!-- /results -->
"""
_WALKER_TEMPLATE = """\
# {title}

A `{network}` walker of wavesearch. It crosses a maze one step at a time. `wavesearch walkers`
scores it, given this directory.

<!-- training -->
<!-- /training -->

![Loss and validation mazes solved, by step](training.png)
"""
_PRICES_TEMPLATE = """\
---
library_name: wavesearch
tags: [path-planning]
---

# {title}

A price model of wavesearch, learned from example routes. It holds no track and no file name.

```python
import wavesearch as ws

price_model = ws.load_price_model({name_literal})
priced_map = price_model.apply(ws.load_map("town.osm.pbf", classes=True))
```

## Training

<!-- training -->
<!-- /training -->

![Loss and agreement with the held-out tracks, by step](training.png)

## Results

<!-- results -->
<!-- /results -->
"""
_TEMPLATES = {"planner": _PLANNER_TEMPLATE, "walker": _WALKER_TEMPLATE, "prices": _PRICES_TEMPLATE}
# Cards of release 0.1 have no markers around their training table.
_UNMARKED_TRAINING_TABLE = re.compile(r"^\| Fact +\| Value +\|(\n\|.*)*", re.MULTILINE)


def write_card(run: Run) -> None:
    """Write a new card to the run's directory, in place of any existing one."""
    write_text(run.directory / CARD_FILE, _fill_tables(_fill_template(run), run))


def refresh_card(run: Run) -> None:
    """Write `render_card(run)` to the run's directory."""
    write_text(run.directory / CARD_FILE, render_card(run))


def render_card(run: Run) -> str:
    """Return the run's card with its tables regenerated. All other text is preserved."""
    path = run.directory / CARD_FILE
    try:
        card = path.read_text(encoding="utf-8-sig") if path.is_file() else _fill_template(run)
    except UnicodeDecodeError as error:
        raise RunError(f"The card {path} is not UTF-8 text. Save it as UTF-8.") from error
    return _fill_tables(card, run)


def format_results_block(run: Run) -> str:
    """Return the Markdown table of the run's evaluation records, and its notes."""
    if run.spec.kind == "prices":  # imported by name, since `prices` is a higher layer
        return str(import_module("wavesearch.prices.summary").format_card_results(run))
    records = list(run.read_records().values())
    if records:
        hardware = escape_markdown("; ".join(sorted({record.hardware for record in records})))
        text = (
            f"{format_table([create_result_row(record) for record in records])}\n\n"
            "Only the mode `free` is a result; the others use the teacher. Cost is that of the "
            f"drawn line, or of a wide line's centre, over the optimum. Measured on {hardware}."
        )
    else:
        text = "None yet. `wavesearch eval RUN --save` writes them here."
    if not all(record.is_rule_current for record in records):
        text += (
            " A rule with a version number has changed since: it accepted some routes through "
            "obstacles. Those rows are not comparable with new results."
        )
    if stale_count := len(run.list_stale_records()):
        text += f" Records that were made with other weights are not shown: {stale_count}."
    return text


def create_result_row(record: EvaluationRecord) -> dict[str, object]:
    """Return the cells of the card's table for `record`."""
    cost = record.drawn_cost_ratio
    return {
        "Routes": record.route_set_title,
        "Seed": record.set.seed,
        "Mode": record.mode_label,
        "Rule": record.rule_label,
        **record.solved.rate.format_columns(),
        "Cost: mean, worst": cost and f"{cost.mean:.4f}, {cost.worst:.3f}",
    }


def _fill_template(run: Run) -> str:
    return _TEMPLATES[run.spec.kind].format(
        title=escape_markdown(run.name),
        name_literal=json.dumps(run.name, ensure_ascii=False),
        network=run.config.network,
    )


def _fill_tables(card: str, run: Run) -> str:
    card = _UNMARKED_TRAINING_TABLE.sub(format_block("training", ""), card, count=1)
    blocks = {"training": _format_training_block(run), "results": format_results_block(run)}
    return replace_blocks(card, blocks)


def _format_training_block(run: Run) -> str:
    config, recipe = run.config, run.config.recipe or {}
    districts = [f"{entry.get('name')} ({entry.get('source')})" for entry in config.trained_on]
    properties = {
        "districts": ", ".join(districts or recipe.get("districts", ())),
        "model": config.model or "built-in",
        **({"teacher": config.teacher} if config.teacher else {}),
        "size": ", ".join(f"{key} {value}" for key, value in config.size.items()),
        **({"initialized from": parent} if (parent := recipe.get("init_from")) else {}),
        **({"designed by hand": parts} if (parts := run.spec.designed_parts) else {}),
        "steps": recipe.get("steps"),
        "seed": recipe.get("seed"),
        **(config.training or {}),
    }
    return format_table(
        [{"Property": key.replace("_", " "), "Value": value} for key, value in properties.items()]
    )
