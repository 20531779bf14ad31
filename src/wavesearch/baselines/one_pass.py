"""The one-pass baseline: the published trunk with an empty scratchpad and no token head."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from wavesearch.baselines.single_pass_task import SinglePassTask, SinglePassTaskConfig
from wavesearch.networks.published.config import CONDITION_ROW_COUNT, TASK_ROW, PublishedConfig
from wavesearch.networks.published.model import Trunk

NO_STATE_ROW = 0


class OnePassTransformer(Trunk):
    def __init__(
        self,
        config: PublishedConfig,
        task_row: int = TASK_ROW,
        condition_row_count: int = CONDITION_ROW_COUNT,
    ) -> None:
        super().__init__(config, prefix_length=2, condition_row_count=condition_row_count)
        self.task_row = task_row

    def forward(self, planes: Tensor) -> tuple[Tensor]:
        """Return the cell logits [B, C, C] for packed `planes` [B, W, W]."""
        state_rows = torch.full_like(planes[:, 0, 0], NO_STATE_ROW)
        conditions = self.embed_conditions(state_rows, self.task_row)
        logits, _ = self.predict_cells(conditions, self.embed_map(planes))
        return (logits,)


class OnePassTaskConfig(SinglePassTaskConfig):
    look_aside: NonNegativeFloat = Field(
        default=0.0, description="How sharply four heads initially attend to adjacent patches"
    )


class OnePassTask(SinglePassTask[PublishedConfig, OnePassTaskConfig]):
    size_class, config_class = PublishedConfig, OnePassTaskConfig
    model: OnePassTransformer

    def create_model(self) -> OnePassTransformer:
        model = OnePassTransformer(self.size)
        model.initialize_neighbour_attention_bias(self.config.look_aside)
        return model

    def get_input_config(self) -> PublishedConfig:
        return self.size

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        return self.model.get_block_matrices()
