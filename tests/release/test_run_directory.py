"""The run lookup, model cards, and the files of a push, for run directories that users edited."""

import json
import shutil
from pathlib import Path

import pytest

from wavesearch.errors import InputError
from wavesearch.files import get_packaged_path
from wavesearch.release.archive import extract_archive
from wavesearch.release.push import collect_upload_files
from wavesearch.runs.card import render_card, write_card
from wavesearch.runs.run import Run, find_run, find_training_stages, list_runs

V1 = Path(__file__).parents[1] / "formats/v1"


@pytest.fixture
def run_directory(evaluated_run, tmp_path):
    directory = shutil.copytree(evaluated_run, tmp_path / "my run")
    (directory / "search.gif").write_bytes(b"GIF89a")
    return directory


def collect_files(directory):
    return collect_upload_files(Run.open(directory), "owner/net")


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def test_list_runs_and_find_run_prefer_local_run(run_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    local_directory = shutil.copytree(run_directory, tmp_path / "runs/frontier")
    assert list_runs()["frontier"] == find_run("frontier").directory.resolve() == local_directory
    assert list_runs()["spider"] == find_run("spider").directory.resolve()
    with pytest.raises(InputError, match="Did you mean 'spider'"):
        find_run("spyder")


@pytest.mark.parametrize(
    ("parent_name", "expected"),
    [
        ("first", (["first", "my run"], True)),
        ("gone", (["my run"], False)),
        ("my run", (["my run"], False)),
    ],
)
def test_find_training_stages_follows_init_from(run_directory, parent_name, expected):
    shutil.copytree(run_directory, run_directory.with_name("first"))
    update_json(run_directory / "config.json", recipe={"init_from": parent_name})
    stages, found_every_stage = find_training_stages(Run.open(run_directory))
    assert ([stage.name for stage in stages], found_every_stage) == expected


@pytest.mark.parametrize(
    ("changes", "key"),
    [({"set": {}}, "set.name"), ({"solved": 5}, "solved"), ({"hardware": None}, "hardware")],
)
def test_invalid_record_error_names_file_and_field(run_directory, changes, key):
    update_json(path := next(run_directory.glob("results/*")), **changes)
    with pytest.raises(InputError, match=f"{path.name} .* field '{key}'"):
        collect_files(run_directory)


def test_push_excludes_unrelated_files(run_directory):
    (run_directory / "results/._metadata.json").write_bytes(b"\0\5\26\7")
    (run_directory / "results/count.json").write_text("5")
    (run_directory / "model.py").write_text("an unused model")
    excluded = {"model.py", "results/._metadata.json", "results/count.json"}
    assert not excluded & collect_files(run_directory).keys()


@pytest.mark.parametrize("command", ["push mine owner/net --dry-run", "bundle mine"])
def test_record_of_other_weights_is_reported_and_excluded(wavesearch, run_directory, command):
    run_directory.rename("mine")
    update_json(path := next(Path("mine").glob("results/*")), weights_digest="other")
    exit_code, stdout, stderr = wavesearch(command)
    assert (exit_code, path.name in stdout) == (0, False)
    assert f"Skipped {path}: it was made with other weights" in stderr
    assert "made with other weights are not shown: 1." in render_card(find_run("mine"))


def test_card_drops_deleted_results(run_directory):
    write_card(Run.open(run_directory))
    assert b"6 / 6" in collect_files(run_directory)["README.md"]
    shutil.rmtree(run_directory / "results")
    assert b"6 / 6" not in collect_files(run_directory)["README.md"]


def test_card_lists_designed_parts_and_only_an_actual_parent_run():
    card = render_card(find_run("frontier"))
    assert ("initial output weights" in card, "initialized from" in card) == (True, False)
    card = render_card(find_run("published-small"))
    assert ("designed by hand" in card, "initialized from" in card) == (False, True)


def test_old_card_gets_current_tables_with_rule_version_and_keeps_user_text(tmp_path):
    extract_archive(V1 / "tidy-bundle.tar.gz", tmp_path)
    with (tmp_path / "run/README.md").open("a") as card_file:
        card_file.write("\nMy notes.\n")
    update_json(tmp_path / "run/config.json", training={"minutes": 123.5})
    card = render_card(run := Run.open(tmp_path / "run"))
    assert ("123.5" in card, "| Fact" in card, card.endswith("\nMy notes.\n")) == (
        True,
        False,
        True,
    )
    rows = [line for line in card.splitlines() if "tidy v1" in line]
    assert [row.split("|")[-2].strip() for row in rows] == ["n/a", "n/a"]  # the cost ratio
    (tmp_path / "run/README.md").write_text(card, encoding="utf-8")
    assert render_card(run) == card


@pytest.mark.parametrize(
    ("card", "message"), [(b"caf\xe9", "not UTF-8"), (b"---\ntags: [a\n---\n", "YAML")]
)
def test_invalid_card_error_names_file(run_directory, card, message):
    (run_directory / "README.md").write_bytes(card)
    with pytest.raises(InputError, match=rf"README\.md .*{message}"):
        collect_files(run_directory)


def test_invalid_repo_id_is_rejected_before_upload(run_directory):
    with pytest.raises(InputError, match="ASCII"):
        collect_upload_files(Run.open(run_directory), "owner/malmö")


@pytest.mark.parametrize(
    ("name", "size_changes"),
    [("published-small", {"window": 408, "front_m": 200}), ("unet-mazes", {})],
)
def test_push_renders_gif_for_large_window_and_for_maze_model(tmp_path, name, size_changes):
    run = Run.open(get_packaged_path(f"runs/{name}"))
    for path in (run.weights_path, run.directory / "config.json"):
        shutil.copyfile(path, tmp_path / path.name)
    update_json(tmp_path / "config.json", size=run.config.size | size_changes)
    assert collect_files(tmp_path)["search.gif"].startswith(b"GIF89a")
