import json
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import pytest


def read_log(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


def test_log_has_each_loss_term_and_validation(uninterrupted_run):
    *losses, validation = read_log(uninterrupted_run.directory)
    assert [entry["step"] for entry in losses] == list(range(1, 25))
    terms = [losses[0][f"loss/{name}"] for name in ("scratchpad", "predicates", "state")]
    assert losses[0]["loss"] == pytest.approx(sum(terms))
    assert validation.keys() == {"step", "seconds", "solved/strict"}


def test_log_grows_during_training_and_repeats_no_step_after_crash(train_tiny, tmp_path):
    def crash():
        assert len(read_log(tmp_path)) == 10
        raise ZeroDivisionError

    train_tiny(tmp_path, minutes=0)
    with pytest.raises(ZeroDivisionError):
        train_tiny(tmp_path, hooks={10: crash})
    train_tiny(tmp_path)
    assert [entry["step"] for entry in read_log(tmp_path)] == [*range(1, 25), 24]


def test_users_file_of_same_name_is_kept(train_tiny, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    train_tiny(tmp_path, "steps=2")
    assert (tmp_path / "metrics.jsonl").read_text() == "mine"


def test_log_that_user_edited_is_kept_on_resume(train_tiny, tmp_path):
    train_tiny(tmp_path, "steps=2", "validations=0", minutes=0)
    path = tmp_path / "metrics.jsonl"
    path.write_text(content := path.read_text() + "my note\n")
    train_tiny(tmp_path, "steps=2", "validations=0")
    assert path.read_text() == content


def test_tensorboard_gets_scalars_where_installed(train_tiny, tmp_path, monkeypatch):
    module = MagicMock(__spec__=ModuleSpec("tensorboard", None))
    for name in ("tensorboard", "torch.utils.tensorboard"):
        monkeypatch.setitem(sys.modules, name, module)
    train_tiny(tmp_path, "steps=2")
    calls = module.writer.SummaryWriter.return_value.add_scalar.call_args_list
    assert {("loss/state", 2), ("solved/strict", 2)} <= {call.args[::2] for call in calls}


def test_overwrite_replaces_log_of_downloaded_run(train_tiny, uninterrupted_run, tmp_path):
    for name, content in uninterrupted_run.read_shared_files().items():
        (tmp_path / name).write_bytes(content)
    train_tiny(tmp_path, "steps=2", overwrite=True)
    assert [entry["step"] for entry in read_log(tmp_path)] == [1, 2, 2]
