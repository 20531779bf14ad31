"""The U-Net baseline: an encoder that halves the resolution per scale, and a decoder with skips.

It accepts any image size, since the decoder resizes its input to each skip connection.
"""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.baselines import import_optional_dependency
from wavesearch.baselines.config import UNetConfig, UNetLayersConfig
from wavesearch.baselines.single_pass_task import SinglePassTask, SinglePassTaskConfig
from wavesearch.errors import RunError
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.search.cells import CELL_SIZE

_SMALL_RECIPE_FRONT_M = 20


def _create_double_convolution(in_channels: int, out_channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (in_channels, out_channels):
        convolution = nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class PlainEncoder(nn.ModuleList):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__(_create_double_convolution(*pair) for pair in pairwise(widths))

    def forward(self, x: Tensor) -> list[Tensor]:
        feature_maps = []
        for stage in self:
            x = stage(functional.max_pool2d(x, 2, ceil_mode=True))
            feature_maps.append(x)
        return feature_maps


def _create_timm_encoder(
    name: str, in_channels: int, pretrained: bool
) -> tuple[nn.Module, list[int]]:
    """Return timm's feature extractor `name`, and the channel count of each of its scales."""
    timm = import_optional_dependency("timm")
    try:
        encoder = timm.create_model(
            name.removeprefix("timm/"),
            pretrained=pretrained,
            features_only=True,
            in_chans=in_channels,
        )
    except (RuntimeError, OSError) as error:
        raise RunError(
            f"timm cannot create size.encoder {name!r}. Name one of its convolutional models, "
            f"such as timm/resnet18.a1_in1k. Cause: {error}"
        ) from error
    return encoder, encoder.feature_info.channels()


class UNet(nn.Module):
    """Images [B, in_channels, H, W] to one logit per square of `cell_size` pixels."""

    def __init__(
        self,
        config: UNetLayersConfig,
        in_channels: int,
        cell_size: int,
        *,
        pretrained: bool = False,
    ) -> None:
        """`pretrained` downloads the encoder's weights. A run holds them, and needs no download."""
        super().__init__()
        self.cell_size, widths = cell_size, config.widths
        self.stem = _create_double_convolution(in_channels * cell_size**2, widths[0])
        self.encoder: nn.Module
        self.encoder_reads_images = config.encoder is not None
        if config.encoder:
            self.encoder, channels = _create_timm_encoder(config.encoder, in_channels, pretrained)
        else:
            self.encoder, channels = PlainEncoder(widths), list(widths[1:])
        *skip_channels, decoded_channels = widths[0], *channels
        self.decoder = nn.ModuleList()
        for scale in reversed(range(len(skip_channels))):
            width = widths[min(scale, len(widths) - 1)]
            stage = _create_double_convolution(decoded_channels + skip_channels[scale], width)
            self.decoder.append(stage)
            decoded_channels = width
        self.head = nn.Conv2d(decoded_channels, 1, 1)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        cells = functional.pixel_unshuffle(images, self.cell_size)
        stem_features = self.stem(cells.contiguous(memory_format=torch.channels_last))
        encoder_input = images if self.encoder_reads_images else stem_features
        feature_maps: list[Tensor] = self.encoder(encoder_input)
        *skips, x = [stem_features, *feature_maps]
        for stage, skip in zip(self.decoder, reversed(skips), strict=True):
            x = stage(torch.cat([functional.interpolate(x, skip.shape[2:]), skip], dim=1))
        return (self.head(x)[:, 0],)


class CityUNet(UNet):
    """Packed planes [B, W, W] to the logit of each 2 m cell."""

    def __init__(self, config: UNetConfig, *, pretrained: bool = False) -> None:
        super().__init__(config, len(config.planes), CELL_SIZE, pretrained=pretrained)
        bits = 1 << torch.tensor(config.planes, dtype=torch.int32)
        self.plane_bits = nn.Buffer(bits[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return super().forward(((images[:, None] & self.plane_bits) != 0).float())


class UNetTask(SinglePassTask[UNetConfig, SinglePassTaskConfig]):
    size_class, config_class = UNetConfig, SinglePassTaskConfig

    def create_model(self) -> CityUNet:
        return CityUNet(self.size, pretrained=self.size.pretrained and not self.recipe.init_from)

    def get_input_config(self) -> PublishedConfig:
        # The target has no fronts. This spacing reuses the published recipes' cached labels.
        full_config = PublishedConfig()
        is_small = self.size.window < full_config.window
        return PublishedConfig(
            window=self.size.window,
            patch=CELL_SIZE,
            planes=self.size.planes,
            front_m=_SMALL_RECIPE_FRONT_M if is_small else full_config.front_m,
        )
