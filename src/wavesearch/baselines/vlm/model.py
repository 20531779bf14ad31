"""A vision-language model from transformers, with an optional LoRA adapter from peft."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from pydantic import Field, PositiveInt
from safetensors import SafetensorError
from torch import Tensor, nn

from wavesearch.baselines import import_optional_dependency
from wavesearch.config import BaseConfig
from wavesearch.errors import RunError
from wavesearch.hardware import supports_bf16
from wavesearch.routes.sets import PUBLISHED_WINDOW

DEFAULT_MODEL = "Qwen/Qwen3-VL-2B-Instruct"
LORA_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj")
IGNORE_INDEX = -100  # the label of a token that the loss skips


class LoraConfig(BaseConfig):
    """The [size] of the network `vlm`. The defaults are the published ones."""

    base: str = Field(default=DEFAULT_MODEL, description="The base model's Hub name or directory")
    window: PositiveInt = Field(default=PUBLISHED_WINDOW, description="The window size, in metres")
    rank: PositiveInt = Field(default=16, description="LoRA's rank")
    alpha: PositiveInt = Field(default=32, description="LoRA's alpha")
    dropout: float = Field(default=0.05, ge=0, lt=1, description="LoRA's dropout")


@contextmanager
def _wrap_load_errors(description: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise RunError(
            f"Cannot load {description}. Give a Hub name or a directory, with safetensors weights "
            f"and no custom code. Cause: {error}"
        ) from error


def find_base_model(adapter: str) -> str | None:
    """Return the name of the model that `adapter` was trained on; None if it is not an adapter."""
    peft = import_optional_dependency("peft")
    transformers_utils = import_optional_dependency("transformers.utils")
    with _wrap_load_errors(adapter):
        if transformers_utils.find_adapter_config_file(adapter) is None:
            return None
        return str(peft.PeftConfig.from_pretrained(adapter).base_model_name_or_path)


class VisionLanguageModel:
    def __init__(self, name: str, device: str) -> None:
        """`name` is a Hub name or a directory."""
        transformers = import_optional_dependency("transformers")
        dtype = "auto" if supports_bf16(device.partition(":")[0]) else "float32"
        with _wrap_load_errors(f"the vision-language model {name!r}"):
            self.processor = transformers.AutoProcessor.from_pretrained(
                name, trust_remote_code=False
            )
            self.module = transformers.AutoModelForImageTextToText.from_pretrained(
                name, dtype=dtype, use_safetensors=True, trust_remote_code=False
            ).to(device)
        # Some processors would upsample the image into 17 tiles, which adds no information.
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False

    def load_adapter(self, adapter: str) -> None:
        """Apply the peft adapter with the Hub name or directory `adapter`."""
        peft, directory = import_optional_dependency("peft"), Path(adapter)
        has_config = (directory / "adapter_config.json").is_file()
        if has_config and not any(directory.glob("adapter_model.*")):
            raise RunError(f"{adapter} has no adapter_model.safetensors. Copy the whole adapter.")
        with _wrap_load_errors(f"the adapter {adapter!r}"):
            self.module = peft.PeftModel.from_pretrained(self.module, adapter)

    def add_adapter(self, config: LoraConfig) -> nn.Module:
        """Add LoRA layers to the language model's attention, freeze the rest, and return them."""
        peft = import_optional_dependency("peft")
        language_layers = set(self.module.get_decoder().modules())
        target_names = [
            name
            for name, layer in self.module.named_modules()
            if layer in language_layers and name.endswith(LORA_PROJECTIONS)
        ]
        if not target_names:
            raise RunError(
                f"{config.base} has no layer named {', '.join(LORA_PROJECTIONS)}. "
                "Set size.base to another model."
            )
        peft_config = peft.LoraConfig(
            r=config.rank,
            lora_alpha=config.alpha,
            lora_dropout=config.dropout,
            target_modules=target_names,
        )
        self.module = peft.get_peft_model(self.module, peft_config)
        return nn.ModuleDict(
            {
                name.replace(".", "/"): layer
                for name, layer in self.module.named_modules()
                if name.endswith(("lora_A.default", "lora_B.default"))
            }
        )

    def generate_responses(
        self, images: Sequence[Image.Image], prompt: str, max_tokens: int
    ) -> list[str]:
        """Return the greedy response to `prompt` for each image, of at most `max_tokens` tokens."""
        inputs = self._encode(images, [self._format_chat(prompt)] * len(images))
        with torch.inference_mode():
            token_ids = self.module.eval().generate(
                **inputs, max_new_tokens=max_tokens, do_sample=False
            )
        response_ids = token_ids[:, inputs["input_ids"].shape[1] :]
        return list(self.processor.batch_decode(response_ids, skip_special_tokens=True))

    def compute_loss(
        self, images: Sequence[Image.Image], prompt: str, responses: Sequence[str]
    ) -> Tensor:
        """Return the mean cross entropy over the tokens of `responses`, including the end token."""
        tokenizer = self.processor.tokenizer
        texts = [self._format_chat(prompt, response) for response in responses]
        inputs = self._encode(images, texts)
        prompt_length = len(tokenizer.encode(self._format_chat(prompt)))
        lengths = torch.tensor([len(tokenizer.encode(text)) - prompt_length for text in texts])
        # With left padding every response ends the sequence, so only the last logits are needed.
        max_length = int(lengths.max())
        labels = inputs["input_ids"][:, -max_length:].clone()
        labels[torch.arange(max_length, 0, -1) > lengths[:, None]] = IGNORE_INDEX
        output = self.module.train()(**inputs, logits_to_keep=max_length + 1, use_cache=False)
        logits = output.logits[:, :-1].flatten(0, 1).float()
        return nn.functional.cross_entropy(logits, labels.flatten(), ignore_index=IGNORE_INDEX)

    def _format_chat(self, prompt: str, response: str | None = None) -> str:
        turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        if response is not None:
            turns.append({"role": "assistant", "content": [{"type": "text", "text": response}]})
        text = self.processor.apply_chat_template(turns, add_generation_prompt=response is None)
        return str(text)

    def _encode(self, images: Sequence[Image.Image], texts: list[str]) -> Any:
        inputs = self.processor(
            images=[[image] for image in images],
            text=texts,
            add_special_tokens=False,
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )
        return inputs.to(self.module.device, self.module.dtype)
