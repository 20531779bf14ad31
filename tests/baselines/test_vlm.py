import json
import runpy

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import wavesearch as ws
from wavesearch.baselines.vlm import prompts
from wavesearch.baselines.vlm.model import LoraConfig, VisionLanguageModel
from wavesearch.errors import InputError, RunError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.files import get_packaged_path
from wavesearch.planners import create_task
from wavesearch.routes.sampling import route_set
from wavesearch.runs.weights import read_weights
from wavesearch.search.query import Query
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SPECIAL_TOKENS += ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }} {% for part in turn.content %}"
    "{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}<|im_end|>"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant {% endif %}"
)
OPEN_QUERY = Query(ws.Map.from_mask(np.zeros((100, 200), bool)), (10, 20), (90, 150))


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    """Return the directory of a random Qwen3-VL with one token per byte."""
    directory = tmp_path_factory.mktemp("tiny-qwen")
    tokens = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    byte_tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    byte_tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    byte_tokenizer.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer,
        pad_token=SPECIAL_TOKENS[0],
        eos_token=SPECIAL_TOKENS[2],
        extra_special_tokens=SPECIAL_TOKENS,
    )
    image_size = {"shortest_edge": 64**2, "longest_edge": 64**2}
    transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessor(patch_size=16, size=image_size),
        tokenizer,
        transformers.Qwen3VLVideoProcessor(),
        chat_template=CHAT_TEMPLATE,
    ).save_pretrained(directory)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    config = transformers.Qwen3VLConfig(
        text_config={
            "vocab_size": len(tokens),
            "hidden_size": 32,
            "intermediate_size": 32,
            "head_dim": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "rope_parameters": rope,
            "pad_token_id": 0,
            "initializer_range": 0.3,
        },
        vision_config={
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": 32,
            "num_position_embeddings": 16,
            "deepstack_visual_indexes": [0],
        },
        vision_start_token_id=3,
        vision_end_token_id=4,
        image_token_id=5,
        video_token_id=6,
    )
    torch.manual_seed(0)
    model = transformers.Qwen3VLForConditionalGeneration(config)
    model.generation_config.eos_token_id, model.generation_config.pad_token_id = 2, 0
    model.save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="module")
def routes():
    return route_set("maze-house-dev", "val", window=96, n=12)


def write_json_lines(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_image_has_published_colours_at_response_coordinates():
    blocked = np.zeros((100, 200), bool)
    blocked[50:, :50] = True
    image = prompts.render_image(OPEN_QUERY._replace(grid_map=ws.Map.from_mask(blocked)))
    pixels = [(52, 54), (385, 463), (5, 500), (500, 5)]
    colours = [bytes(image.getpixel(pixel)).hex() for pixel in pixels]
    assert (image.size, colours) == ((512, 512), ["1fa34a", "d7263d", "343a46", "f5f3ee"])
    points = prompts.parse_points("[[102.5,105],[752.5,905]]", blocked.shape)
    assert points == pytest.approx(np.array([OPEN_QUERY.start, OPEN_QUERY.goal]))


@pytest.mark.parametrize(
    ("response", "point_count"),
    [
        ("```json\n[\n [1, 2],\n [3.5, 4]\n]\n```", 2),
        ("The discs: [[1,2],[3,4]]. The route: [[1,2],[5,5],[3,4]]", 3),
        (json.dumps([[1, 2]] * 20), 12),
        (f"[[1,2],[{'9' * 5000},4]]", 2),
        *[(text, 0) for text in ("", "No.", "[]", "[[1,2]]", "[[1,2],[3,", "[[1,2,3],[4,5,6]]")],
        ("[[NaN,1],[2,3]]", 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_parse_points_returns_last_valid_list(response, point_count):
    points = prompts.parse_points(response, (96, 96))
    assert points.shape == (point_count, 2)
    assert np.isfinite(points).all()


def test_saved_answers_are_scored_and_invalid_ones_count_as_failures(routes, tmp_path):
    script = runpy.run_path(str(get_packaged_path("diagnostics/vlm_questions.py")))
    script["write_questions"](tmp_path, "maze-house-dev", "val", window=96, n=12)
    questions = list(map(json.loads, (tmp_path / "questions.jsonl").read_text().splitlines()))
    assert all((tmp_path / question["picture"]).is_file() for question in questions)
    answers = ["I cannot.", None, "[[0,0],[99999,5]]"]
    answers += [prompts.format_target_response(example) for example in routes][3:]
    rows = [row | {"answer": answer} for row, answer in zip(questions, answers, strict=True)]
    planner = ws.load_planner(f"answers:{write_json_lines(tmp_path / 'answers.jsonl', rows)}")
    report = evaluate(planner, routes)
    assert (report.rule, report.solved.solved) == ("polyline", 9)
    assert report.failures("polyline") == {"unparseable": 2, "wrong_end": 1}

    with pytest.raises(InputError, match="no answer to the question"):
        planner.route(*OPEN_QUERY)
    with pytest.raises(InputError, match="Line 1"):
        ws.load_planner(f"answers:{tmp_path / 'questions.jsonl'}")


def test_saved_points_are_matched_by_route_number(routes, tmp_path, wavesearch):
    rows = []
    for index, example in enumerate(routes):
        grid_points = np.array(json.loads(prompts.format_target_response(example)))
        rows.insert(0, {"route": index, "points": (grid_points * 2 * 96 / 1000).tolist()})
    path = write_json_lines(tmp_path / "points.jsonl", rows)
    assert evaluate(ws.load_planner(f"answers:{path}"), routes).solved.value == 1
    arguments = f"answers:{path} --district maze-house-dev --split val --window 96"
    assert wavesearch(f"gif {arguments} --route 7")[0] == 0
    exit_code, _, stderr = wavesearch(f"eval {arguments} --n 13")
    assert (exit_code, "(route 12)" in stderr) == (2, True)


def test_saved_polyline_keeps_more_than_12_points(routes, tmp_path):
    rows = [
        {"route": index, "points": (2 * example.path[:, ::-1] + 1).tolist()}
        for index, example in enumerate(routes)
    ]
    assert min(len(row["points"]) for row in rows) > 12
    path = write_json_lines(tmp_path / "points.jsonl", rows)
    assert evaluate(ws.load_planner(f"answers:{path}"), routes).solved.value == 1
    with pytest.raises(InputError, match="Route 0 is repeated on line 2"):
        ws.load_planner(f"answers:{write_json_lines(path, [rows[0], rows[0]])}")


def test_vlm_unparseable_response_counts_as_failure(tiny_model, routes):
    report = evaluate(ws.load_planner(f"vlm:{tiny_model}"), routes[:2])
    assert report.failures("polyline") == {"unparseable": 2}


def test_loss_covers_only_response_tokens(tiny_model):
    vlm, image = VisionLanguageModel(tiny_model, "cpu"), prompts.render_image(OPEN_QUERY)
    responses, total_loss = ["[[1,2],[3,4]]", "[[100,200],[300,400],[5,6]]"], 0
    for response in responses:
        inputs = vlm._encode([image], [vlm._format_chat("Go.", response)])
        labels = inputs["input_ids"].clone()
        labels[:, : -len(response) - 1] = -100
        total_loss += (len(response) + 1) * vlm.module(**inputs, labels=labels).loss.item()
    expected = total_loss / sum(len(response) + 1 for response in responses)
    loss = vlm.compute_loss([image] * 2, "Go.", responses)
    assert loss.item() == pytest.approx(expected, rel=1e-4)


def test_lora_trains_only_language_attention_and_reloads(tiny_model, tmp_path):
    overrides = [f"size.base='{tiny_model}'", 'districts=["maze-house-dev"]', "task.routes=2"]
    recipe = read_recipe("vlm-smoke", [*overrides, "steps=8"])
    weights = read_weights(train(recipe, create_task, tmp_path, TrainingOptions()).weights_path)
    assert len(weights) == 8  # A and B of q, k, v and o
    assert all("language_model" in name and tensor.any() for name, tensor in weights.items())
    losses = json.loads((tmp_path / "training.json").read_text())["loss"]
    assert losses[-1][1] < losses[0][1]

    parameters = ws.load_planner(tmp_path).vlm.module.named_parameters()
    loaded_sum = sum(tensor.sum().item() for name, tensor in parameters if "lora_" in name)
    assert loaded_sum == pytest.approx(sum(tensor.sum().item() for tensor in weights.values()))


def test_peft_adapter_loads_with_its_base_or_named_model(tiny_model, tmp_path):
    vlm = VisionLanguageModel(tiny_model, "cpu")
    request = [prompts.render_image(OPEN_QUERY)], "Go.", 12
    base_responses = vlm.generate_responses(*request)
    for parameter in vlm.add_adapter(LoraConfig(base=tiny_model)).parameters():
        torch.nn.init.normal_(parameter)
    vlm.module.save_pretrained(tmp_path)
    expected = vlm.generate_responses(*request)
    assert expected != base_responses
    for name in (f"vlm:{tmp_path}", f"vlm:{tiny_model}+{tmp_path}"):
        assert ws.load_planner(name).vlm.generate_responses(*request) == expected

    (tmp_path / "adapter_model.safetensors").unlink()
    with pytest.raises(RunError, match=r"adapter_model\.safetensors"):
        ws.load_planner(f"vlm:{tmp_path}")


def test_directory_without_model_is_rejected(tmp_path):
    with pytest.raises(RunError, match="Cannot load"):
        ws.load_planner(f"vlm:{tmp_path}")
