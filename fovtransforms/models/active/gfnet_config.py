"""The description of a GFNet, which its checkpoint stores beside the weights."""

import math
from dataclasses import dataclass

from ..._utils.checks import require_positive


@dataclass(frozen=True)
class GFNetConfig:
    """What a `GFNet` is built from. A checkpoint stores these fields beside the weights.

    Attributes:
        classes: The name of each logit. Without names, there are 1,000.
        encoder: A convolutional timm model; or a list such as "16,M,32", where a number is a 3×3
            convolution of that width and M is a pool.
        patch_size: The side of the glance and of each patch, in pixels.
        steps: The glance and the patches together; at least 2.
        width: The size of both recurrent states.
        size: The side to which a loader should crop its images; at least `patch_size`.
        preset: How a loader should resize them first, as in `datasets.make_loader`.
        exit_thresholds: For each step but the last, the probability at which an image stops there,
            as from `calibrate`. Without any, every image takes every step.

    Raises:
        ValueError: For a value outside the above.
    """

    classes: tuple[str, ...] = ()
    encoder: str = "resnet50.tv_in1k"
    patch_size: int = 96
    steps: int = 5
    width: int = 1024
    size: int = 224
    preset: str = "margin"
    exit_thresholds: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(self.classes))
        object.__setattr__(self, "exit_thresholds", tuple(map(float, self.exit_thresholds)))
        require_positive(self, "patch_size", "width")
        if self.steps < 2:
            raise ValueError(f"steps counts the glance, so it must be at least 2: {self.steps}")
        if self.size < self.patch_size:
            raise ValueError(f"size {self.size} is smaller than patch_size {self.patch_size}")
        exits = self.exit_thresholds
        if len(exits) not in (0, self.steps - 1) or any(map(math.isnan, exits)):
            raise ValueError(f"exit_thresholds must be {self.steps - 1} numbers or none: {exits}")
