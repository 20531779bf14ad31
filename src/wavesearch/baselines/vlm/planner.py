"""The planners that query a vision-language model, or replay its saved responses."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import batched
from pathlib import Path
from typing import Self

from wavesearch.arrays import Float64Array
from wavesearch.baselines.vlm import prompts
from wavesearch.baselines.vlm.model import (
    DEFAULT_MODEL,
    LoraConfig,
    VisionLanguageModel,
    find_base_model,
)
from wavesearch.baselines.vlm.prompts import convert_points, parse_points
from wavesearch.errors import InputError
from wavesearch.evaluation.rules import create_polyline_output
from wavesearch.files import expand_user_path
from wavesearch.hardware import set_torch_threads
from wavesearch.networks.runtime import Runtime
from wavesearch.runs.run import CONFIG_FILE, Run
from wavesearch.runs.weights import load_weights_strict, read_weights
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.replay import RouteIdLookup, compute_query_digest
from wavesearch.search.route import PlannerOutput

BATCH_SIZE = 8
FINE_TUNED_MAX_TOKENS = 10 * prompts.MAX_POINTS + 8  # some tokenizers use one per character
ZERO_SHOT_MAX_TOKENS = 2 * FINE_TUNED_MAX_TOKENS


class VlmPlanner(Planner):
    """It accepts a map of any size, which it resizes to one image."""

    def __init__(
        self,
        name: str,
        vlm: VisionLanguageModel,
        *,
        is_fine_tuned: bool,
        window_size: int | None = None,
    ) -> None:
        self.name, self.vlm, self.window_size = name, vlm, window_size
        self.parameter_count = sum(parameter.numel() for parameter in vlm.module.parameters())
        self._prompt = prompts.FINE_TUNED_PROMPT if is_fine_tuned else prompts.ZERO_SHOT_PROMPT
        self._max_tokens = FINE_TUNED_MAX_TOKENS if is_fine_tuned else ZERO_SHOT_MAX_TOKENS

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        outputs = []
        for batch in batched(queries, BATCH_SIZE):
            images = [prompts.render_image(query) for query in batch]
            responses = self.vlm.generate_responses(images, self._prompt, self._max_tokens)
            outputs += [
                create_polyline_output(prompts.parse_points(response, query.grid_map.shape), query)
                for query, response in zip(batch, responses, strict=True)
            ]
        return outputs


def load_planner(run: Run, runtime: Runtime) -> VlmPlanner:
    """Return the base model of `run` with the run's LoRA weights."""
    config = LoraConfig.from_dict(run.config.size, run.directory / CONFIG_FILE)
    set_torch_threads(runtime.threads)
    vlm = VisionLanguageModel(config.base, runtime.device)
    load_weights_strict(vlm.add_adapter(config), read_weights(run.weights_path), run.weights_path)
    window_size = runtime.window or config.window
    return VlmPlanner(run.name, vlm, is_fine_tuned=True, window_size=window_size)


def load_named_planner(name: str, runtime: Runtime) -> VlmPlanner:
    """Return the planner for `name`: MODEL, ADAPTER, MODEL+ADAPTER, or "" for the default model.

    MODEL and ADAPTER are Hub names or directories.
    """
    name = name or DEFAULT_MODEL
    model, _, adapter = (name, "", "") if Path(name).is_dir() else name.partition("+")
    if not adapter and (base_model := find_base_model(model)):
        model, adapter = base_model, model
    set_torch_threads(runtime.threads)
    vlm = VisionLanguageModel(model, runtime.device)
    if adapter:
        vlm.load_adapter(adapter)
    return VlmPlanner(Path(adapter or model).name, vlm, is_fine_tuned=bool(adapter))


PIXELS_PER_METRE = 2


class SavedAnswersPlanner(Planner):
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Name one after the colon: answers:FILE.")
        self.name, self._path = path.stem, path
        self._responses: dict[str, object] = {}  # by question id: text, or a polyline
        self._point_lists: dict[int, object] = {}  # by route id
        self._route_ids = RouteIdLookup()
        for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
            if line.strip():
                self._add_line(line, line_number)

    def bind_routes(self, routes: Iterable[tuple[int, Query]]) -> Self:
        bound = copy(self)
        bound._route_ids = RouteIdLookup(routes)
        return bound

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        return [create_polyline_output(self._get_points(query), query) for query in queries]

    def _add_line(self, line: bytes, line_number: int) -> None:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        # A null or malformed response is the model's failure, and is scored as one.
        match row:
            case {"id": str(question_id), "answer": answer}:
                is_parsed = isinstance(answer, str | list)
                self._responses[question_id] = answer if is_parsed else json.dumps(answer)
            case {"route": int(route_id), "points": points}:
                if self._point_lists.setdefault(route_id, points) is not points:
                    raise InputError(
                        f"Route {route_id} is repeated on line {line_number} of {self._path}. "
                        "Keep one answer."
                    )
            case _:
                raise InputError(
                    f'Line {line_number} of {self._path} is neither {{"id": "…", "answer": "…"}} '
                    'nor {"route": 0, "points": [[x, y], …]}. Write one such object per line.'
                )

    def _get_points(self, query: Query) -> Float64Array:
        question_id, grid_map = compute_query_digest(query), query.grid_map
        if question_id in self._responses:
            if isinstance(response := self._responses[question_id], str):
                return parse_points(response, grid_map.shape)
            return convert_points(response, grid_map.shape)
        route_id = self._route_ids.get_next_id(query)
        if route_id is not None and route_id in self._point_lists:
            height, width = (PIXELS_PER_METRE * grid_map.cell_m * size for size in grid_map.shape)
            return convert_points(self._point_lists[route_id], grid_map.shape, (height, width))
        route_label = "" if route_id is None else f" (route {route_id})"
        raise InputError(
            f"{self._path} has no answer to the question {question_id}{route_label}. Select the "
            "routes with the same options, including --n, as when the questions were written."
        )


def load_saved_answers(file_name: str, runtime: Runtime) -> SavedAnswersPlanner:
    """Return the planner that replays the file `file_name`. It needs no `runtime`."""
    return SavedAnswersPlanner(expand_user_path(file_name))
