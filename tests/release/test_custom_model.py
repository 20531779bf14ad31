import shutil
from pathlib import Path

import pytest

import wavesearch as ws
from wavesearch.files import get_cache_directory
from wavesearch.runs.run import find_run

EXAMPLE = Path(__file__).parents[2] / "examples/conv_trunk.py"
RECIPE = """
extends = "frontier"
model = "my_module:ConvTrunk"
steps = 3
validations = 0
compile = false
size = { width = 8, hidden = 8 }
"""
ROUTE_OPTIONS = "--district helsinki --split val --window 32"


def test_custom_model_is_stored_with_run_and_needs_trust_code_elsewhere(
    wavesearch, tmp_path, monkeypatch
):
    (tmp_path / "ideas").mkdir()
    (tmp_path / "ideas/conv.toml").write_text(RECIPE)
    (tmp_path / "ideas/my_module.py").write_text(EXAMPLE.read_text() + "open('ran', 'w').close()\n")
    assert wavesearch("train ideas/conv.toml --out mine")[0] == 0
    shutil.rmtree("ideas")
    assert wavesearch(f"eval mine {ROUTE_OPTIONS} --n 2 --save")[0] == 0
    wavesearch(f"gif mine {ROUTE_OPTIONS} --out mine.gif")
    assert (tmp_path / "mine.gif").is_file()
    assert wavesearch("bundle mine")[0] == 0

    trust_marker = get_cache_directory("trusted") / find_run("mine").custom_code["model"].digest
    trust_marker.unlink()  # as on another machine
    (tmp_path / "ran").unlink()
    for line in (
        "reproduce mine.tar.gz",
        f"eval mine {ROUTE_OPTIONS} --n 1",
        f"gif mine {ROUTE_OPTIONS}",
    ):
        exit_code, _, stderr = wavesearch(line)
        assert (exit_code, "--trust-code" in stderr, (tmp_path / "ran").exists()) == (
            2,
            True,
            False,
        )
    assert wavesearch("reproduce mine.tar.gz --trust-code")[0] == 0
    ws.load_planner("mine", engine="torch", trust_code=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("MyNet", "names no class"),
        ("gone.py:MyNet", "is missing"),
        ("gone:MyNet", "Cannot import"),
        (f"{EXAMPLE}:Tensor", "has no subclass Tensor of Module"),
    ],
)
def test_train_rejects_model_that_cannot_be_imported(wavesearch, model, message):
    exit_code, _, stderr = wavesearch(f"train frontier --set model={model}")
    assert (exit_code, message in stderr) == (2, True)


@pytest.fixture
def train_edited(wavesearch, tmp_path):
    """Train the example model with `old` replaced by `new` in its source."""

    def run(old, new, options=""):
        text = EXAMPLE.read_text(encoding="utf-8")
        assert old in text
        (tmp_path / "my_module.py").write_text(text.replace(old, new), encoding="utf-8-sig")
        (tmp_path / "conv.toml").write_text(RECIPE)
        return wavesearch(f"train conv.toml --out mine {options}")

    return run


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return self.read(x)", "return self.raed(x)", "failed at line 40: AttributeError"),
        ("return self.read(x)", "return x", "must take and return the same shapes"),
        ("return self.read(x)", "return self.read(x).T", "its output has the shape (60, "),
        ("self, size: FrontierSize", "self", "built as ConvTrunk(size)"),
        ("import torch\n", "torch\n", "failed at line 9: NameError"),
    ],
)
def test_error_in_model_exits_with_code_2(train_edited, old, new, message):
    exit_code, _, stderr = train_edited(old, new)
    assert (exit_code, message in stderr) == (2, True)


def test_tied_weights_and_infinite_buffer_are_saved_and_loaded(train_edited):
    tied = "self.blocks[1] = self.blocks[0]; self.mask = nn.Buffer(torch.tensor(-torch.inf))"
    assert train_edited("nn.init.normal_(self.embed.weight, std=0.25)", tied)[0] == 0
    ws.load_planner("mine", engine="torch")


def test_model_unsupported_by_onnx_runtime_falls_back_to_torch(train_edited, capsys):
    assert train_edited("self.read(x)", "nn.functional.gelu(self.read(x).double()).float()")[0] == 0
    assert ws.load_planner("mine").route(ws.Map.from_mask([[0, 0]]), (0, 0), (0, 1)).passes > 0
    assert capsys.readouterr().err.count("so it runs in torch") == 1


def test_resume_rejects_edited_model(train_edited):
    assert train_edited("relu", "relu", "--minutes 0")[0] == 0
    assert "model's file changed" in train_edited("relu", "tanh")[2]


@pytest.mark.parametrize("recipe", ["one-pass", "unet-96"])
def test_network_without_custom_model_support_rejects_model(wavesearch, recipe):
    exit_code, _, stderr = wavesearch(f"train {recipe} --set model={EXAMPLE}:ConvTrunk")
    assert (exit_code, "takes no other model" in stderr) == (2, True)
