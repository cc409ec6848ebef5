"""The class-agnostic network that turns rough boxes into FALcon's pseudo-boxes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..._utils.checks import require_positive
from ..backbones import make_backbone
from ..inputs import as_float
from .common import at_least_float32

_HIDDEN = 512


@dataclass(frozen=True)
class BoxRegressorConfig:
    """What a `BoxRegressor` is built from. A checkpoint stores these fields beside the weights.

    Attributes:
        backbone: A name, as for `ClassifierConfig.backbone`.
        size: The side to which images are squashed, in pixels.

    Raises:
        ValueError: If `size` is not above 0.
    """

    backbone: str = "resnet50.tv_in1k"
    size: int = 224

    def __post_init__(self) -> None:
        require_positive(self, "size")


class BoxRegressor(nn.Module):
    """Predicts one box around the main object of each image, whatever its class.

    Args:
        config: What to build.
        pretrained: Start a timm backbone from its published weights.

    Raises:
        ValueError: For an unknown backbone, or `pretrained` for one that has no such weights.
    """

    def __init__(self, config: BoxRegressorConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        # The backbone's own last layer, made afresh, serves as the hidden layer.
        self.normalise, self.backbone = make_backbone(
            config.backbone, _HIDDEN, config.size, pretrained=pretrained
        )
        self.output = nn.Linear(_HIDDEN, 4)

    def forward(self, images: Tensor) -> Tensor:
        """Box a batch.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.

        Returns:
            `[B, 4]`: the left, top, width and height, as fractions of the image's sides.
        """
        images = self.normalise(as_float(images, self.normalise.mean.dtype))
        hidden = self.backbone(images.contiguous(memory_format=torch.channels_last))
        return at_least_float32(self.output(hidden.relu())).sigmoid()

    def head_parameters(self) -> list[nn.Parameter]:
        """Return those of the two layers that never start pretrained."""
        find = getattr(self.backbone, "get_classifier", None)
        hidden = find() if find else list(self.backbone.children())[-1]
        return [*hidden.parameters(), *self.output.parameters()]
