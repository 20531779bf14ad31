from pathlib import Path

import wavesearch as ws
from wavesearch.runs.weights import read_weights

EXAMPLE = Path(__file__).parents[2] / "examples/tied_trunk.py"
RECIPE = """
extends = "published-small-96"
model = "tied.py:TiedTrunk"
steps = 2
validations = 0
size = { window = 48, width = 24 }
task = { routes = 12, batch = 2 }
"""


def test_tied_trunk_trains_and_loads(wavesearch):
    Path("tied.toml").write_text(RECIPE)
    Path("tied.py").write_text(EXAMPLE.read_text().replace("return tokens", "return tokens[:1]"))
    assert "its output has the shape (1, 19, 24), not (2," in wavesearch("train tied.toml")[2]
    Path("tied.py").write_text(EXAMPLE.read_text())
    assert wavesearch("train tied.toml --out tied")[0] == 0
    Path("tied.py").unlink()
    assert read_weights(Path("tied/model.safetensors"))["encoder.step_embeddings"].any()
    assert ws.load_planner("tied").route(ws.Map.from_mask([[0] * 9]), (0, 0), (0, 8)).passes > 0
