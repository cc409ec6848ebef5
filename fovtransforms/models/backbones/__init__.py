"""Networks from normalised images to logits, chosen by name."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..._utils.extras import require
from .patches import Mixer, ViT
from .wideresnet import WideResNet
from .xresnet import XResNet

_NAME = re.compile(r"(wideresnet|xresnet|mixer|vit)(?:-([1-9]\d*)-(\d+(?:\.\d+)?))?")
_PAPER_SHAPES = {"wideresnet": (22, 4), "xresnet": (18, 2), "mixer": (8, 512), "vit": (8, 512)}


class Normalise(nn.Module):
    """Standardises each channel of `[..., 3, H, W]` images, with constants that are saved."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def imagenet_normalise() -> Normalise:
    return Normalise((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def family(name: str) -> str:
    """Return "wideresnet", "xresnet", "mixer" or "vit" for the paper's backbones, else "timm"."""
    match = _NAME.fullmatch(name)
    return match[1] if match else "timm"


def make_backbone(
    name: str, num_classes: int, size: int, after_v1: bool = False, pretrained: bool = False
) -> tuple[Normalise, nn.Module]:
    """Return the backbone `name` and the normalisation that goes before it.

    `name` is one of the paper's families, alone or as FAMILY-DEPTH-WIDTH ("xresnet-18-2"), or any
    timm model, which alone can be `pretrained`. `after_v1` fits an XResNet behind a VOneBlock.
    """
    if after_v1 and family(name) != "xresnet":
        raise ValueError(f"A VOneBlock needs an xresnet behind it, not {name!r}")
    match = _NAME.fullmatch(name)
    if match is None:
        return _from_timm(name, num_classes, size, pretrained)
    if pretrained:
        raise ValueError(f"Only timm's backbones come with pretrained weights, not {name!r}")

    kind = match[1]
    depth, width = (int(match[2]), float(match[3])) if match[2] else _PAPER_SHAPES[kind]
    network: nn.Module
    if kind == "wideresnet":
        network = WideResNet(num_classes, depth, width)
    elif kind == "xresnet":
        network = XResNet(num_classes, depth, width, after_v1)
    else:
        network = (Mixer if kind == "mixer" else ViT)(num_classes, size, depth, round(width))
    symmetric = after_v1 or kind == "vit"
    return Normalise([0.5] * 3, [0.5] * 3) if symmetric else imagenet_normalise(), network


def _from_timm(
    name: str, num_classes: int, size: int, pretrained: bool
) -> tuple[Normalise, nn.Module]:
    timm = require("timm", "train")
    # timm would also follow an address or a path here, which a checkpoint must not make it do.
    if ":" in name or not timm.is_model(name):
        raise ValueError(
            f"There is no backbone {name!r}. Give one of {', '.join(_PAPER_SHAPES)}, the same as "
            "FAMILY-DEPTH-WIDTH, or a name from timm.list_models()"
        )
    defaults = timm.get_pretrained_cfg(name)
    options = {"img_size": size} if defaults and defaults.fixed_input_size else {}
    network = timm.create_model(name, pretrained=pretrained, num_classes=num_classes, **options)
    return Normalise(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]), network
