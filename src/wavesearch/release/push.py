"""Upload a run to the Hugging Face Hub, in one commit."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path

import huggingface_hub as hub

from wavesearch.errors import InputError
from wavesearch.evaluation.record import EvaluationRecord
from wavesearch.files import create_temporary_directory
from wavesearch.planners import load_planner
from wavesearch.render.gif import write_search_gif
from wavesearch.routes.selection import select_route_set
from wavesearch.routes.sets import PUBLISHED_WINDOW
from wavesearch.runs.card import render_card
from wavesearch.runs.hub import is_repo_id, wrap_hub_errors
from wavesearch.runs.run import CARD_FILE, GIF_FILE, Run
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query

_DEFAULT_GIF_WINDOW = 128
_GIF_ROUTE_POOL_SIZE = 3  # the GIF shows the route whose endpoints are farthest apart


def collect_upload_files(run: Run, repo: str, *, trust_code: bool = False) -> dict[str, bytes]:
    """Return the files that a push of `run` to `repo` sends, by name.

    A missing GIF is rendered, which runs the network; `trust_code` is as in `load_planner`.
    """
    if not is_repo_id(repo):
        raise InputError(f"{repo!r} is not a name on the Hub. Write OWNER/NAME, in ASCII.")
    files = run.read_shared_files()
    files[CARD_FILE] = _render_hub_card(run, repo).encode()
    if GIF_FILE not in files and run.spec.kind != "prices":
        files[GIF_FILE] = _render_gif(run, trust_code)
    return files


def push_files(files: Mapping[str, bytes], repo: str, *, public: bool = False) -> str:
    """Commit `files` to `repo`, and return the commit's URL. `public` applies to a new one."""
    if not hub.get_token():
        raise InputError(
            "Pushing needs a Hub token with write access. Run `hf auth login`, or set HF_TOKEN."
        )
    with wrap_hub_errors(
        f"The push to {repo} failed",
        "Check the connection, and that your token has write access; then push again.",
    ):
        hub.create_repo(repo, private=not public, exist_ok=True)
        operations = [hub.CommitOperationAdd(name, content) for name, content in files.items()]
        commit = hub.create_commit(repo, operations, commit_message="Upload a wavesearch run")
        return commit.commit_url


def _render_hub_card(run: Run, repo: str) -> str:
    text = re.sub(
        r'(load_planner|load_price_model)\(".*?(?<!\\)"', rf'\1("{repo}"', render_card(run), count=1
    )
    if not text.lstrip().startswith("---"):
        text = f"---\nlibrary_name: wavesearch\n---\n\n{text}"
    if f"]({GIF_FILE})" not in text and run.spec.kind != "prices":
        text += f"\n![A search of this network]({GIF_FILE})\n"
    try:
        card = hub.ModelCard(text)
    except Exception as error:  # the client does not wrap the errors of its YAML parser
        raise InputError(
            f"The header of {run.directory / CARD_FILE} is not valid model card YAML. Correct it, "
            "or delete the file to get a new card."
        ) from error
    records = run.read_free_running_records().values()
    card.data["model_name"] = repo.partition("/")[2]
    card.data["eval_results"] = [_create_eval_result(record) for record in records] or None
    return str(card)


def _create_eval_result(record: EvaluationRecord) -> hub.EvalResult:
    return hub.EvalResult(
        task_type="path-planning",
        dataset_type="wavesearch-routes",
        dataset_name=record.route_set_title,
        dataset_config=record.set.fingerprint,  # the Hub merges results that share a config
        dataset_args={"n": record.set.n, "seed": record.set.seed},
        metric_type=f"solved-{record.rule_label.replace(' ', '-')}",
        metric_name=f"Solved free-running, {record.rule_label} rule, %",
        metric_value=round(100 * record.solved.rate.value, 4),
    )


def _render_gif(run: Run, trust_code: bool) -> bytes:
    with create_temporary_directory() as directory:
        path = Path(directory, GIF_FILE)
        if run.spec.kind == "walker":
            from wavesearch.comparison.walkers import write_walker_gif
            from wavesearch.walkers.loading import load_walker

            write_walker_gif(load_walker(str(run.directory.resolve())), path)
        else:
            planner = load_planner(run.directory, trust_code=trust_code)
            query = _select_gif_query(planner)
            write_search_gif(path, *query, planner.trace(*query))
        return path.read_bytes()


def _select_gif_query(planner: Planner) -> Query:
    """Return a query on the model's first default district, so as to reveal no user's map."""
    # The packaged held-out regions fit no window larger than the published one.
    window = min(planner.window_size or _DEFAULT_GIF_WINDOW, PUBLISHED_WINDOW)
    routes = select_route_set(
        planner.spec.default_districts[0],
        window=window,
        classes=planner.spec.needs_class_planes,
        n=_GIF_ROUTE_POOL_SIZE,
    )
    queries = map(routes.get_query, range(len(routes)))
    return max(queries, key=lambda query: math.dist(query.start, query.goal))
