"""What FALcon and GFNet share: their checks, and plain stacks of convolutions."""

import re
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.vgg import make_layers

_STACK = re.compile(r"[1-9]\d*(,([1-9]\d*|M))*")


class UntrainedWarning(UserWarning):
    """The network that chooses where to look still has its random initial weights."""


def warn_untrained(name: str, recipe: str) -> None:
    warnings.warn(
        f"This {name}'s dorsal network is untrained, so its results are not those of the paper's "
        f"model. Train it with recipes/{recipe}, or convert the authors' weights with "
        "recipes/import_active.py",
        UntrainedWarning,
        stacklevel=3,
    )


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def is_stack(name: str) -> bool:
    return _STACK.fullmatch(name) is not None


def make_stack(layers: str, side: int, batch_norm: bool = False) -> tuple[nn.Sequential, int]:
    """Build layers such as "16,M,32" for inputs of this side, and return their last width too.

    A number is a 3×3 convolution of that width with ReLU, and M is a 2×2 max-pool.
    """
    if side >> layers.count("M") < 1:
        raise ValueError(f"The layers {layers} pool an input of {side} pixels down to nothing")
    plan: list[Any] = [item if item == "M" else int(item) for item in layers.split(",")]
    stack = make_layers(plan, batch_norm)
    convolutions = [layer for layer in stack if isinstance(layer, nn.Conv2d)]
    for convolution in convolutions:
        nn.init.kaiming_normal_(convolution.weight)
        nn.init.zeros_(convolution.get_parameter("bias"))
    return stack, convolutions[-1].out_channels
