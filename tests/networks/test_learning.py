"""A short seeded training of each network with a teacher, from which it must learn to route."""

import numpy as np
import pytest

import wavesearch as ws
from wavesearch.planners import create_task
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

COMMON_OVERRIDES = """validations=0 compile=false districts=["helsinki"]
    optimizer.warmup=10 optimizer.rate=0.015 optimizer.muon_rate=0.03"""
OVERRIDES = {
    "frontier": "steps=500 task={rollouts=8,drills=6,replays=0,back_weight=6}",
    "dense": """steps=200 size={width=24,depth=3,hidden=24,value=3,stem=8,band=8}
        task={search_samples=4,replay_samples=0,back_samples=4}""",
    "published-small-96": """steps=500 size={window=32,patch=4,width=32,depth=2,heads=4,front_m=12}
        task={routes=1000,batch=16,bf16=false,own_share=0,noisy_share=0,lit_weight=1.5}""",
}


@pytest.mark.parametrize("name", OVERRIDES)
def test_short_training_learns_to_cross_open_maps(name, tmp_path):
    recipe = read_recipe(name, f"{COMMON_OVERRIDES} {OVERRIDES[name]}".split())
    run = train(recipe, create_task, tmp_path, TrainingOptions(threads=1))
    grid_map = ws.Map.from_mask(np.zeros((32, 32), bool))
    endpoints = np.random.default_rng(0).integers(8, 24, (20, 2, 2))
    planner = ws.load_planner(run.directory, engine="torch").with_max_passes(40)
    routes = planner.routes((grid_map, *pair) for pair in endpoints)
    assert sum(route.status == "found" for route in routes) >= 10
