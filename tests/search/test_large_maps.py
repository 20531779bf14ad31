import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest

import wavesearch as ws
from wavesearch.arrays import FULL_REGION
from wavesearch.evaluation.scoring import score_route
from wavesearch.routes.sampling import sample_map_pairs

MANY_SHORT_ROUTES = """
import numpy as np, wavesearch as ws
from wavesearch.hardware import get_peak_memory_mb
grid_map, planner = ws.Map.from_mask(np.zeros((3000, 3000), bool)), ws.load_planner("{name}")
queries = [(grid_map, (20 * k, 500), (20 * k + 5, 505)) for k in range(120)]
planner.routes(queries[:2])
before = get_peak_memory_mb()
routes = planner.routes(queries)
print(sum(route.status == "found" for route in routes), get_peak_memory_mb() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count pages differently")
@pytest.mark.parametrize("name", ["exact", "frontier"])
def test_memory_follows_area_searched(name):
    program = [sys.executable, "-c", MANY_SHORT_ROUTES.format(name=name)]
    ws.load_planner(name).route(ws.Map.from_mask([[0, 0]]), (0, 0), (0, 1))  # compiles
    found_count, added_mb = map(int, subprocess.check_output(program, text=True).split())
    assert found_count == 120
    assert added_mb < 100  # the drawings alone have 1,080 MB


@pytest.mark.parametrize("name", ["exact", "frontier", "published-small", "one-pass"])
def test_scoring_marked_region_equals_scoring_whole_map(name, tmp_path):
    blocks = np.random.default_rng(0).random((41, 43)) < 0.25
    np.save(tmp_path / "blocks.npy", blocks.repeat(7, axis=0).repeat(7, axis=1))
    examples = list(sample_map_pairs(tmp_path / "blocks.npy", (10, 50), n=12, seed=0))
    planner = ws.load_planner(name, engine="torch")
    outputs = planner.plan_batch([example.query for example in examples])
    assert sum(o.drawing[o.marked_region].size < o.drawing.size for o in outputs) > 6
    for example, output in zip(examples, outputs, strict=True):
        full_output = replace(output, marked_region=FULL_REGION)
        np.testing.assert_equal(
            *(asdict(score_route(example, variant, planner)) for variant in (output, full_output))
        )
