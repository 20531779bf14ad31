"""A network that the package does not know works in every command once its package is installed."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from wavesearch.errors import RunError
from wavesearch.planners import resolve_planner
from wavesearch.registry import MODEL_SPECS, ModelSpec, get_model_spec, load_plugins, register_model
from wavesearch.web.catalog import PlannerCatalog

ROUTE_OPTIONS = "--district open.npy --pairs 5-20"


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that lays out a distribution on sys.path, as pip does."""
    site_directory, built_in_specs = tmp_path / "site-packages", dict(MODEL_SPECS)

    def install_distribution(attribute, extra_source=""):
        (metadata_directory := site_directory / "toy_plugin-1.0.dist-info").mkdir(parents=True)
        (metadata_directory / "METADATA").write_text("Name: toy-plugin\nVersion: 1.0\n")
        entry_points = f"[wavesearch.models]\ntoy = toy_network:{attribute}\n"
        (metadata_directory / "entry_points.txt").write_text(entry_points)
        source = Path(__file__).with_name("toy_network.py").read_text()
        (site_directory / "toy_network.py").write_text(f"{source}\n{extra_source}\n")
        monkeypatch.syspath_prepend(site_directory)
        load_plugins.cache_clear()

    yield install_distribution
    sys.modules.pop("toy_network", None)
    load_plugins.cache_clear()
    for name in MODEL_SPECS.keys() - built_in_specs:
        del MODEL_SPECS[name]


def test_installed_network_works_in_every_command(install_plugin, wavesearch):
    def run_json(line):
        exit_code, stdout, stderr = wavesearch(f"{line} --json")
        assert exit_code == 0, stderr
        return json.loads(stdout)

    install_plugin("TOY_SPEC", "print('importing')")
    np.save("open.npy", np.zeros((30, 30), bool))
    Path("toy.toml").write_text(
        'network = "toy"\ndistricts = ["open.npy"]\nsteps = 60\nvalidations = 0\n'
        "optimizer = { rate = 0.1, warmup = 0 }"
    )
    assert run_json("train toy.toml --out mine")["finished"]
    shutil.copytree("mine", "runs/in-page")

    reports = run_json(f"eval mine {ROUTE_OPTIONS} --n 6 --mode both --save")
    solved = {report["mode"]: report["solved"]["solved"] for report in reports}
    assert solved == {"free": 6, "scheduled": 6}

    passes = run_json(f"gif mine {ROUTE_OPTIONS} --out mine.gif")["passes"]
    with Image.open("mine.gif") as gif:
        assert gif.n_frames == passes + 1

    _, toy = run_json(f"compare exact mine {ROUTE_OPTIONS} --n 6")["planners"]
    assert (toy["given"], toy["parameters"]) == ("The direction of the goal", 4)
    assert toy["against_first"]["difference"] == 0

    assert run_json("route open.npy --from 0,0 --to 0,9 --planner mine")["status"] == "found"
    assert PlannerCatalog().get_planner("in-page").spec.name == "toy"

    assert len(run_json("bundle mine")["sets"]) == 1
    assert run_json("reproduce mine.tar.gz")["passed"]


def test_plugin_adds_several_planners_without_runs(install_plugin, wavesearch):
    factory = "wavesearch.baselines.planners:StraightPlanner"
    install_plugin("SPECS", f"SPECS = [TOY_SPEC, ModelSpec('line', '', factory={factory!r})]")
    np.save("open.npy", np.zeros((3, 3), bool))
    assert wavesearch("route open.npy --from 0,0 --to 2,2 --planner line")[0] == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import missing_library", "package toy-plugin cannot be loaded (ModuleNotFoundError"),
        ("raise SystemExit(0)", "called sys.exit(0)"),
        ("SPEC = 'toy'", "expected a ModelSpec or a list of them, but found 'toy'"),
        ("SPEC = ModelSpec('dense', '')", "Another model is registered as 'dense'"),
        ("SPEC = ModelSpec('toy', '', task='toy_network:Typo')", "import 'toy_network:Typo'"),
    ],
)
def test_broken_plugin_is_named_and_stops_no_other_model(
    install_plugin, wavesearch, source, message
):
    install_plugin("SPEC", source)
    Path("toy.toml").write_text('network = "toy"\ndistricts = ["open.npy"]\nsteps = 1')
    exit_code, _, stderr = wavesearch("train toy.toml")
    assert (exit_code, message in stderr.splitlines()[-1]) == (2, True), stderr
    assert resolve_planner("published-small").spec.name == "published"


def test_name_cannot_be_registered_for_another_model():
    with pytest.raises(RunError, match="Another model"):
        register_model(ModelSpec("frontier", "Nothing"))


def test_unknown_name_suggests_closest():
    with pytest.raises(RunError, match="Did you mean 'frontier'"):
        get_model_spec("fronteer")


@pytest.mark.parametrize("spec", MODEL_SPECS.values(), ids=MODEL_SPECS)
def test_every_reference_in_a_spec_resolves(spec):
    roles = [role for role in ("loader", "task", "factory") if getattr(spec, role)]
    assert roles
    assert all(callable(spec.resolve(role)) for role in roles)
