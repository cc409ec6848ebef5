"""FALcon's dorsal network, and the moves of a box that it commands."""

import itertools

import torch
from torch import Tensor, nn

from ..._utils.extras import require
from .common import at_least_float32, is_stack, make_stack

# Each ends before its fifth max-pool, which a global average replaces.
VGG = {
    "vgg11": "64,M,128,M,256,256,M,512,512,M,512,512",
    "vgg16": "64,64,M,128,128,M,256,256,256,M,512,512,512,M,512,512,512",
}


class Dorsal(nn.Module):
    """From normalised glimpses to five logits `[N, 5]`. It has the authors' parameter names.

    The first four say "move this edge outward", for left, right, top and bottom. The fifth says
    "switch: there is no object here".
    """

    def __init__(self, layers: str = "vgg16", glimpse_size: int = 96, width: int = 256) -> None:
        super().__init__()
        if layers not in VGG and not is_stack(layers):
            raise ValueError(f"layers must be in {list(VGG)} or like 16,M,32, not {layers!r}")
        self.layers = layers
        self.features, channels = make_stack(VGG.get(layers, layers), glimpse_size)
        self.fovea_control = _perceptron(channels, width, max(width // 2, 1), 4)
        self.saccade_control = _perceptron(channels, width, 1)

    def forward(self, glimpses: Tensor) -> Tensor:
        pooled = self.features(glimpses).mean((2, 3))
        logits = torch.cat([self.fovea_control(pooled), self.saccade_control(pooled)], 1)
        return at_least_float32(logits)

    def start_from_imagenet(self) -> None:
        """Give the convolutions of a named VGG their ImageNet weights, which timm downloads."""
        vgg = require("timm", "train").create_model(f"{self.layers}.tv_in1k", pretrained=True)
        self.features.load_state_dict(vgg.features.state_dict())


def _perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.normal_(linear.weight, std=0.01)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def grid_cells(size: int, cell: int, device: torch.device) -> Tensor:
    """Return the int64 boxes `[cells, 4]` that tile a square, row by row. The last may overhang."""
    starts = torch.arange(0, size, cell, device=device)
    corners = torch.cartesian_prod(starts, starts).flip(1)
    return torch.cat([corners, corners + cell], 1)


def expand(boxes: Tensor, probabilities: Tensor, size: int, cell: int) -> Tensor:
    """Move out by a cell each edge of `boxes` `[N, 4]` that the dorsal network's outputs favour."""
    left, right, top, bottom = (cell * (probabilities[:, :4] >= 0.5)).unbind(1)
    return (boxes + torch.stack([-left, -top, right, bottom], 1)).clamp(0, size)


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2
