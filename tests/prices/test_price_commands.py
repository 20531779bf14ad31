"""From track files to a run, and that run in the other commands."""

import io
import json
import re
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import wavesearch as ws
from wavesearch.maps.geotiff import write_geotiff
from wavesearch.release.push import collect_upload_files
from wavesearch.runs.run import find_run

TRAIN = "train prices --district town.npz --examples secret-walks --set validations=1"
EXAMPLES = "--district town.npz --examples secret-walks"


@pytest.fixture
def walks(town):
    """Ten noisy walks around a corner of the footways, whose shortest route is the diagonal."""
    rng = np.random.default_rng(0)
    for index in range(10):
        line = town.sample_line((10, 60 + index), (10, 110), (60 - index, 110))
        gpx = town.format_gpx([line + rng.normal(0, 0.5, line.shape)])
        town.write_file(f"secret-walks/secret-{index}.gpx", gpx)
    town.write_file("secret-walks/secret.geojson", '{"secret')


def assert_holds_no_track(content, town):
    """Check the file `content`, and the members of an archive, for names and coordinates."""
    lon, lat = town.to_lonlat([(10, 110)])[0]
    assert not re.search(rf"secret|Private|{lat:.4f}|{lon:.4f}".encode(), content)
    if zipfile.is_zipfile(io.BytesIO(content)):
        archive = zipfile.ZipFile(io.BytesIO(content))
        for name in archive.namelist():
            assert_holds_no_track(archive.read(name), town)


def test_run_learns_routes_bundles_and_holds_no_track(wavesearch, town, walks):
    exit_code, stdout, stderr = wavesearch(f"{TRAIN} --set steps=40 --out runs/mine")
    assert exit_code == 0, stderr
    assert "Used 10 tracks" in stderr
    assert "Skipped files: invalid" in stderr
    assert "is better than the default" in stdout
    outputs = [stdout, stderr]

    exit_code, stdout, stderr = wavesearch(f"eval exact {EXAMPLES} --prefer mine --json --out .")
    record = json.loads(stdout)
    assert (record["omitted_training_tracks"], record["scores"]["tracks"]) == (8, 2)
    assert record["scores"]["within_3m"]["mean"] > 0.9
    assert record["baseline_scores"]["within_3m"]["mean"] < 0.3
    outputs += [stdout, stderr, next(Path().glob("examples-*.json")).read_text()]

    start, goal = (f"{lat},{lon}" for lon, lat in town.to_lonlat([(10, 60), (60, 110)]))
    route = f"route town.npz --from {start} --to {goal} --planner exact --json"
    lengths = [
        json.loads(wavesearch(route + flag)[1])["length_m"] for flag in ("", " --prefer mine")
    ]
    assert lengths == pytest.approx([71, 99], abs=3)

    assert wavesearch("bundle mine")[0] == 0
    exit_code, stdout, _ = wavesearch("reproduce mine.tar.gz")
    assert (exit_code, "way: footway" in stdout) == (0, True)
    uploads = collect_upload_files(find_run("mine"), "someone/walks")
    assert b'load_price_model("someone/walks")' in uploads["README.md"]
    assert "prices.png" not in uploads
    with tarfile.open("mine.tar.gz") as bundle:
        contents = [bundle.extractfile(member).read() for member in bundle if member.isfile()]
    contents += [path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()]
    for content in [*contents, *uploads.values(), *map(str.encode, outputs)]:
        assert_holds_no_track(content, town)

    summary_path = Path("runs/mine/prices.json")
    summary_path.write_text(summary_path.read_text().replace('"footway": 1', '"footway": 2'))
    assert "no longer gives the prices" in wavesearch("bundle mine")[2]


def test_resumed_run_equals_uninterrupted_one_and_rejects_other_examples(wavesearch, town, walks):
    train = f"{TRAIN} --set steps=3 --out"
    assert wavesearch(f"{train} whole")[0] == wavesearch(f"{train} resumed --minutes 0")[0] == 0
    assert_holds_no_track(Path("resumed/checkpoint.pt").read_bytes(), town)
    added = town.write_file("secret-walks/added.gpx", town.format_gpx([[(5, 5), (5, 99)]]))
    exit_code, _, stderr = wavesearch(f"{train} resumed")
    assert (exit_code, "--overwrite" in stderr) == (2, True)
    added.unlink()
    Path("secret-walks/secret-0.gpx").rename("secret-walks/z.gpx")
    assert wavesearch(f"{train} resumed")[0] == 0
    assert find_run("resumed").weights_digest == find_run("whole").weights_digest


def test_input_layer_explains_the_tracks(wavesearch, town, walks):
    write_geotiff(ws.Map(**vars(town.grid_map) | {"classes": {}}), "town.tif")
    town.write_file("trees.geojson", town.format_geojson([[(10, 55), (10, 110), (65, 110)]]))
    layer = 'source = "trees.geojson"\nrole = "input"\nname = "shade"\nvalue = 1\nwidth_m = 4'
    town.write_file("town.toml", f'format = 1\nsource = "town.tif"\n[[layers]]\n{layer}')
    _, stdout, _ = wavesearch(f"{TRAIN.replace('npz', 'toml')} --set steps=40 --out mine --json")
    prices = json.loads(stdout)["mean_prices"]["shade"]
    assert prices["0"] > 1.4 * prices["1"]
    with pytest.raises(ws.InputError, match='name = "shade"'):
        ws.load_price_model("mine").apply(town.grid_map)


def test_prefer_changes_the_prices_of_a_route_set(wavesearch, town):
    options = "--district town.npz --window 96 --prefer footways"
    _, stdout, _ = wavesearch(f"eval exact {options} --n 2 --json")
    (record,) = json.loads(stdout)
    _, stdout, _ = wavesearch("eval exact --district town.npz --window 96 --n 2 --json")
    assert record["set"]["name"].endswith("prefer footways")
    assert record["set"]["fingerprint"] != json.loads(stdout)[0]["set"]["fingerprint"]
    assert wavesearch(f"compare exact {options} --n 2")[0] == 0
    assert record["set"]["fingerprint"] in Path("comparison/comparison.json").read_text()
    assert "prefer footways" in wavesearch(f"gif exact {options}")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("route town.npz --from 1,1 --to 2,2 --planner straight --prefer footways", "not given"),
        ("eval straight --prefer footways", "not given prices"),
        ("gif straight --prefer quiet", "not given prices"),
        ("compare exact straight --prefer footways", "not given prices"),
        ("eval exact --examples secret.gpx", "needs one --district"),
        (f"eval exact {EXAMPLES} --n 5", "--n does not apply"),
        (f"eval exact {EXAMPLES}", "does not exist"),
        ("train prices", "--examples"),
        ("train frontier --examples secret.gpx", "takes no examples"),
    ],
)
def test_invalid_command_is_rejected(wavesearch, town, command, message):
    exit_code, _, stderr = wavesearch(command)
    assert (exit_code, message in stderr, "secret" in stderr) == (2, True, False), stderr
