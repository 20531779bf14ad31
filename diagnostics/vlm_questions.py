"""Write the images and prompts of a route set, for a vision-language model that runs elsewhere.

Add the model's response to each line of questions.jsonl as "answer", and score that file with the
planner `answers:FILE`.
"""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from wavesearch.baselines.vlm import prompts
from wavesearch.cli import options, run_command
from wavesearch.cli.outputs import report_written, validate_output_directory
from wavesearch.files import write_atomically, write_text
from wavesearch.routes.selection import select_route_set
from wavesearch.search.replay import compute_query_digest
from wavesearch.upstream.route_stores import load_store_routes


def write_questions(
    out: Annotated[Path, Option(help="The directory for the images and questions.jsonl.")],
    district: Annotated[str, Option(help=options.DISTRICT_HELP)] = "helsinki",
    split: options.SplitName = "test",
    window: Annotated[int, Option(help="The side of a window in metres.")] = 256,
    n: Annotated[int, Option(min=1, help="Routes.")] = 500,
    seed: options.Seed = 0,
    crops: Annotated[Path | None, Option(help="Take the routes from the author's bundle.")] = None,
    store: Annotated[str | None, Option(help="A route store in --crops.")] = None,
    tuned: Annotated[bool, Option("--tuned", help="Use a fine-tuned model's prompt.")] = False,
) -> None:
    """Write the images and prompts of a route set, for a model that runs elsewhere."""
    validate_output_directory(out)
    routes = (
        load_store_routes(crops, store, "val", n)
        if crops or store
        else select_route_set(district, split=split, window=window, n=n, seed=seed)
    )
    prompt = prompts.FINE_TUNED_PROMPT if tuned else prompts.ZERO_SHOT_PROMPT
    out.mkdir(parents=True, exist_ok=True)
    lines = []
    for index, route_id in enumerate(routes.route_ids):
        query = routes.get_query(index)
        question_id = compute_query_digest(query)
        image_name = f"{question_id}.png"
        with write_atomically(out / image_name) as partial_path:
            prompts.render_image(query).save(partial_path)
        question = {"id": question_id, "route": route_id, "picture": image_name, "prompt": prompt}
        lines.append(json.dumps(question) + "\n")
    write_text(out / "questions.jsonl", "".join(lines))
    report_written(out / "questions.jsonl")


if __name__ == "__main__":
    run_command(write_questions)
