import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from wavesearch.registry import MODEL_SPECS
from wavesearch.runs.card import format_results_block
from wavesearch.runs.run import Run
from wavesearch.training.recipe import OptimizerConfig, Recipe

ROOT = Path(__file__).parents[1]


def test_doc_tables_equal_records():
    command = [sys.executable, ROOT / "docs/tables", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_readme_speedups_equal_record():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    ratios = json.loads((ROOT / "docs/records/speed.json").read_bytes())["ratios"]
    expected = [row["onnx"] for row in ratios if row["batched"] and row["threads"] == 2][:1]
    assert list(map(float, re.findall(r"(\d+\.\d) ×", readme))) == expected


@pytest.mark.parametrize(
    "name",
    ["frontier", "frontier-directed", "dense", "published-small", "published-256", "unet-256"],
)
def test_shipped_model_card_shows_its_records(name):
    run = Run.open(ROOT / "runs" / name)
    assert format_results_block(run) in (run.directory / "README.md").read_text(encoding="utf-8")


def test_links_between_pages_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        text = page.read_text(encoding="utf-8")
        for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", text):
            target = page.parent / (link or page.name)
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name}: {link}#{anchor}"


def test_recipe_reference_names_every_key():
    page = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"`(?:\w*\.)?(\w+)`", page))
    config_classes = [Recipe, OptimizerConfig]
    for spec in MODEL_SPECS.values():
        if spec.task:
            task = spec.resolve("task")
            size_class = (
                spec.resolve("loader").config_class if spec.kind == "walker" else task.size_class
            )
            config_classes += [size_class, task.config_class]
    keys = {key for config_class in config_classes for key in config_class.model_fields}
    assert keys - documented == set()


def test_library_example_runs(capsys):
    page = (ROOT / "docs/library.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("found")


def test_package_import_loads_no_heavy_library():
    program = "import sys, wavesearch; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "wavesearch" in loaded.split()
    assert not {"numpy", "torch", "numba"} & set(loaded.split())
