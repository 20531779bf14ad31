import errno
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch._inductor.exc import TritonMissing

import wavesearch as ws
from wavesearch.planners import create_task
from wavesearch.routes.district import District, load_district
from wavesearch.runs.weights import read_weights
from wavesearch.training import output
from wavesearch.training.checkpoint import DATA_INPUT, read_checkpoint

V1 = Path(__file__).parents[1] / "formats/v1"
BLIND = "train walkers/blind --set task.mazes=16 --set task.validation_mazes=4 --set steps=3"


class KilledError(Exception):
    pass


def simulate_kill(*_arguments):
    raise KilledError


def send_sigint():
    signal.raise_signal(signal.SIGINT)


def read_saved_step(directory):
    return read_checkpoint(Path(directory, "checkpoint.pt"))["progress"]["step"]


def test_finished_run_loads_and_lists_its_districts(uninterrupted_run):
    directory = uninterrupted_run.directory
    assert {path.name for path in directory.iterdir()} >= {"README.md", "training.png"}
    assert "helsinki" in [footprint["name"] for footprint in uninterrupted_run.config.trained_on]
    assert ws.load_planner(directory, engine="torch").name == "uninterrupted"


def test_interrupted_and_killed_run_ends_with_same_weights(train_tiny, uninterrupted_run, tmp_path):
    assert train_tiny(tmp_path, hooks={7: send_sigint}) is None
    assert read_saved_step(tmp_path) == 8
    with pytest.raises(ValueError, match="not finished"):
        ws.load_planner(tmp_path)
    with pytest.raises(ValueError, match=r"other settings \(seed\)"):
        train_tiny(tmp_path, "seed=9")
    with pytest.raises(KilledError):
        train_tiny(tmp_path, hooks={15: simulate_kill}, checkpoint_seconds=0)
    # A matching checkpoint is resumed even with overwrite, so step 14 does not run again.
    run = train_tiny(tmp_path, hooks={14: simulate_kill}, overwrite=True)
    assert run.weights_digest == uninterrupted_run.weights_digest


def test_second_sigint_aborts_step_and_keeps_last_checkpoint(train_tiny, tmp_path):
    def send_sigint_twice():
        send_sigint()
        send_sigint()
        simulate_kill()

    assert train_tiny(tmp_path, hooks={3: send_sigint_twice}, checkpoint_seconds=0) is None
    assert read_saved_step(tmp_path) == 3


def test_sigint_aborts_torch_compile(train_tiny, tmp_path):
    def interrupted_backend(_graph, _inputs):
        send_sigint()
        simulate_kill()

    def compile_function():
        torch.compile(lambda x: x + 1, backend=interrupted_backend)(torch.zeros(2))

    assert train_tiny(tmp_path, hooks={0: compile_function}) is None
    assert not (tmp_path / "checkpoint.pt").exists()


def test_full_disk_in_torch_compile_is_reported(train_tiny, tmp_path):
    def failing_backend(_graph, _inputs):
        raise OSError(errno.ENOSPC, "No space left on device")

    def compile_function():
        torch.compile(lambda x: x + 2, backend=failing_backend)(torch.zeros(2))

    with pytest.raises(ValueError, match=r"No space left on device.*compile=false"):
        train_tiny(tmp_path, hooks={0: compile_function})


def test_missing_triton_is_reported(train_tiny, tmp_path):
    with pytest.raises(ValueError, match=r"working triton.*compile=false"):
        train_tiny(tmp_path, hooks={0: Mock(side_effect=TritonMissing(None))})


@pytest.mark.parametrize(("max_bytes", "name"), [(1000, "checkpoint.pt"), (16_000, "training.png")])
def test_failed_write_names_file_and_run_resumes(wavesearch, max_bytes, name):
    """A file size limit makes the operating system reject writes, as a full disk does."""
    resource = pytest.importorskip("resource")
    command = f"{BLIND} --set validations=0 --out run"
    wavesearch(f"{command} --minutes 0")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        exit_code, _, stderr = wavesearch(command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (exit_code, name in stderr, "Traceback" in stderr) == (2, True, False), stderr
    assert read_saved_step("run") >= 1
    assert not list(Path("run").glob(".*partial*"))
    assert wavesearch(command)[0] == 0


def test_kill_while_run_is_written_loses_nothing(
    train_tiny, uninterrupted_run, tmp_path, monkeypatch
):
    directory = shutil.copytree(V1 / "samples/frontier", tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(output, "write_training_plot", simulate_kill)
        with pytest.raises(KilledError):
            train_tiny(directory, "validations=0", overwrite=True)
    run = train_tiny(directory, "validations=0", hooks={23: simulate_kill})
    assert run.weights_digest == uninterrupted_run.weights_digest


def test_checkpoint_on_changed_district_is_rejected_and_never_deleted(train_tiny, tmp_path):
    def create_task_with_fewer_held_out_regions(recipe, device):
        task = create_task(recipe, device)
        task.trained_on[0]["held_out"].pop()
        return task

    train_tiny(tmp_path, task_factory=create_task_with_fewer_held_out_regions, minutes=0)
    checkpoint = (tmp_path / "checkpoint.pt").read_bytes()
    with pytest.raises(ValueError, match="training districts differ"):
        train_tiny(tmp_path)
    assert train_tiny(tmp_path, overwrite=True)
    assert (tmp_path / "checkpoint.previous-1.pt").read_bytes() == checkpoint


def test_checkpoint_resumes_only_on_equal_raster(train_tiny, tmp_path, capsys):
    def resume():
        overrides = f"districts=['{tmp_path / 'town'}']", "validations=0"
        return train_tiny(tmp_path / "run", *overrides, minutes=0)

    district = load_district(V1 / "town-built")
    district.save(tmp_path / "town")
    resume()
    footprint = district.footprint.model_copy(update={"source_digest": "saved again"})
    District(district.ground, footprint).save(tmp_path / "town")
    resume()
    assert (read_saved_step(tmp_path / "run"), "Warning" in capsys.readouterr().err) == (2, False)

    # A layer file changes the raster, and leaves the footprint as it is.
    for plane in ("price", "blocked"):
        changed_map = district.ground.window(0, 0, *district.ground.shape)
        getattr(changed_map, plane)[*np.argwhere(~changed_map.blocked)[0]] = 3
        District(changed_map, footprint).save(tmp_path / "town")
        with pytest.raises(ValueError, match="a district's raster, a layer file"):
            resume()

    checkpoint = read_checkpoint(path := tmp_path / "run/checkpoint.pt")
    del checkpoint["inputs"][DATA_INPUT]
    torch.save(checkpoint, path)
    resume()
    assert "Resuming without checking" in capsys.readouterr().err


def test_log_gets_lines_instead_of_progress_bar(train_tiny, tmp_path, capsys):
    train_tiny(tmp_path, "steps=2", "validations=0", checkpoint_seconds=0)
    lines = capsys.readouterr().err.splitlines()
    assert [line.partition(", loss")[0] for line in lines] == ["Step 1 of 2", "Step 2 of 2"]


def test_command_suggests_eval_on_given_district(wavesearch):
    overrides = "--set steps=1 --set validations=0"
    _, stdout, _ = wavesearch(f"train frontier --district helsinki --out mine {overrides}")
    assert stdout.endswith("wavesearch eval mine --district helsinki\n")


def test_other_seed_gives_other_weights(train_tiny, uninterrupted_run, tmp_path):
    run = train_tiny(tmp_path, "seed=9", "validations=0")
    assert run.weights_digest != uninterrupted_run.weights_digest


def test_half_weights_are_rounded_full_weights(train_tiny, uninterrupted_run, tmp_path):
    run = train_tiny(tmp_path, "half_weights=true")
    half, full = read_weights(run.weights_path), read_weights(uninterrupted_run.weights_path)
    assert run.weights_path.stat().st_size < 0.6 * uninterrupted_run.weights_path.stat().st_size
    assert all(torch.equal(half[name].half(), full[name].half()) for name in full)
    assert ws.load_planner(run.directory, engine="torch").name == tmp_path.name


def test_non_finite_loss_names_learning_rates(train_tiny, tmp_path):
    with pytest.raises(ValueError, match=r"at step \d+\. Lower optimizer\.rate \(1e\+30\)"):
        train_tiny(tmp_path, "optimizer.rate=1e30")


@pytest.mark.parametrize(
    ("parent", "message"), [("frontier", r"its network, model and \[size]"), ("a.pt", "whole")]
)
def test_incompatible_init_from_is_rejected(train_tiny, tmp_path, parent, message):
    with pytest.raises(ValueError, match=message):
        train_tiny(tmp_path, f"init_from={parent}")


def test_unknown_device_is_rejected_before_any_write(train_tiny, tmp_path):
    with pytest.raises(ValueError, match="device 'abacus'"):
        train_tiny(tmp_path / "run", device="abacus")
    assert not list(tmp_path.iterdir())
