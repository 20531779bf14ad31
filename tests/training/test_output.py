"""Training never replaces or deletes a file that it did not write."""

import lzma
import shutil
from pathlib import Path

import pytest
import torch

from wavesearch.files import get_packaged_path
from wavesearch.planners import create_task
from wavesearch.runs.run import find_run

V1 = Path(__file__).parents[1] / "formats/v1"
WALKER_OVERRIDES = "--set task.mazes=16 --set task.validation_mazes=4 --set task.batch=4"
TRAIN_BLIND = f"train walkers/blind {WALKER_OVERRIDES} --set steps=3 --out run"
TRAIN_TINY = f"train walkers/tiny {WALKER_OVERRIDES} --set steps=2 --out run"
TRAIN_CUSTOM = "train frontier-conv --district helsinki --set steps=2 --set validations=0 --out run"
USER_FILES = (
    "README.md",
    "results/notes.csv",
    "results/mine.json",
    "model.py",
    "policy.bin",
    "search.gif",
    "training.png",
    "training.json",
)


def write_user_files(directory, names=USER_FILES):
    """Return the contents of the new files, by path."""
    contents = {Path(directory, name): f'["my {name}"]\r\n'.encode() for name in names}
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return contents


def read_files(paths):
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("is_resumed", [False, True])
def test_training_keeps_user_files(wavesearch, is_resumed):
    if is_resumed:
        wavesearch(f"{TRAIN_BLIND} --minutes 0")
    contents = write_user_files("run")
    exit_code, _, stderr = wavesearch(TRAIN_BLIND)
    assert (exit_code, "Kept your run/README.md" in stderr) == (0, True)
    assert read_files(contents) == contents
    assert find_run("run").config.network == "blind"


def test_resuming_released_checkpoint_keeps_user_files(wavesearch):
    shutil.copytree(V1 / "town-built", "town-built")
    directory = shutil.copytree(V1 / "unfinished-frontier", Path("run"))
    checkpoint = lzma.decompress((directory / "checkpoint.pt.xz").read_bytes())
    (directory / "checkpoint.pt").write_bytes(checkpoint)
    contents = write_user_files(directory)
    assert wavesearch("train run/recipe.toml --out run")[0] == 0
    assert read_files(contents) == contents


@pytest.mark.parametrize("is_released", [False, True])
def test_overwrite_keeps_user_files(wavesearch, is_released):
    if is_released:
        shutil.copytree(V1 / "samples/blind", "run")
    else:
        wavesearch(TRAIN_BLIND)
    previous_digest, contents = find_run("run").weights_digest, write_user_files("run")
    assert wavesearch(f"{TRAIN_BLIND} --seed 1 --overwrite")[0] == 0
    contents[Path("run/search.previous-1.gif")] = contents.pop(Path("run/search.gif"))
    assert read_files(contents) == contents
    assert not Path("run/search.gif").exists()
    assert find_run("run").weights_digest != previous_digest


@pytest.mark.parametrize("is_released", [False, True])
def test_overwrite_updates_generated_files_and_keeps_card_additions(wavesearch, is_released):
    if is_released:
        shutil.copytree(get_packaged_path("runs/walkers/blind"), "run")
    else:
        wavesearch(TRAIN_BLIND)
    with Path("run/README.md").open("a", encoding="utf-8") as card:
        card.write("\nMy notes.\n")
    previous = read_files([Path("run/training.png"), Path("run/training.json")])
    assert wavesearch(f"{TRAIN_BLIND} --seed 987 --overwrite")[0] == 0
    card = Path("run/README.md").read_text(encoding="utf-8")
    assert card.endswith("My notes.\n")
    assert "| seed | 987 |" in " ".join(card.lower().split())
    assert all(path.read_bytes() != content for path, content in previous.items())
    if is_released:  # no manifest tells whether these were edited
        assert (
            Path("run/training.previous-1.png").read_bytes() == previous[Path("run/training.png")]
        )


def test_overwrite_deletes_own_files_that_new_run_lacks(wavesearch):
    wavesearch(TRAIN_TINY)
    assert Path("run/policy.bin").stat().st_size == 14
    assert wavesearch(f"{TRAIN_BLIND} --overwrite")[0] == 0
    assert not Path("run/policy.bin").exists()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (TRAIN_BLIND, "config.json"),
        (TRAIN_BLIND, "model.safetensors"),
        (TRAIN_TINY, "policy.bin"),
        (TRAIN_CUSTOM, "model.py"),
    ],
    ids=lambda value: value.split()[0],
)
def test_user_file_under_required_name_stops_training(wavesearch, command, name):
    wavesearch(f"{command} --minutes 0")
    contents = write_user_files("run", [name])
    exit_code, _, stderr = wavesearch(f"{command} --overwrite")
    assert (exit_code, f"would replace {Path('run', name)}" in stderr) == (2, True)
    assert read_files(contents) == contents
    Path("run", name).unlink()
    assert wavesearch(command)[0] == 0


def test_overwrite_replaces_custom_model_copy_only_if_unedited(wavesearch):
    source = get_packaged_path("examples/conv_trunk.py").read_text(encoding="utf-8")
    Path("mine.py").write_text(f"{source}# second version\n", encoding="utf-8")
    wavesearch(TRAIN_CUSTOM)
    assert wavesearch(f"{TRAIN_CUSTOM} --set model=mine.py:ConvTrunk --overwrite")[0] == 0
    assert Path("run/model.py").read_bytes() == Path("mine.py").read_bytes()
    contents = write_user_files("run", ["model.py"])
    assert wavesearch(f"{TRAIN_CUSTOM} --overwrite")[0] == 2
    assert read_files(contents) == contents


def test_file_added_during_training_is_kept(train_tiny, tmp_path):
    with pytest.raises(ValueError, match=r"would replace .*config\.json"):
        train_tiny(tmp_path, hooks={5: lambda: write_user_files(tmp_path, ["config.json"])})
    assert b"my config.json" in (tmp_path / "config.json").read_bytes()
    assert (tmp_path / "checkpoint.pt").exists()


def test_finished_run_is_replaced_only_with_overwrite(train_tiny, uninterrupted_run):
    with pytest.raises(ValueError, match="--overwrite"):
        train_tiny(uninterrupted_run.directory)


def test_run_finished_by_another_process_is_kept(train_tiny, uninterrupted_run, tmp_path):
    def create_task_after_other_run(recipe, device):
        shutil.copytree(uninterrupted_run.directory, tmp_path / "run")
        return create_task(recipe, device)

    with pytest.raises(ValueError, match="already holds a run"):
        train_tiny(tmp_path / "run", task_factory=create_task_after_other_run)


def test_foreign_checkpoint_is_kept(train_tiny, tmp_path):
    torch.save([1], path := tmp_path / "checkpoint.pt")
    with pytest.raises(ValueError, match="not wavesearch's"):
        train_tiny(tmp_path, overwrite=True)
    with pytest.raises(ValueError, match="is a file"):
        train_tiny(path, overwrite=True)
    assert torch.load(path) == [1]
