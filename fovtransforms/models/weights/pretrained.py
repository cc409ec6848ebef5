"""Other people's ImageNet classifiers: timm's by name, and any architecture with a weights file."""

import pkgutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..._utils.extras import require
from ..._utils.imagenet import imagenet_classes
from ..backbones import imagenet_normalise, make_backbone
from .foreign import load_foreign

_MARGIN_CROP = 224 / 256


class Pretrained(nn.Module):
    """One of timm's ImageNet classifiers, with its own normalisation, size and nearest crop.

    With a file of `weights`, as for `load_foreign`, nothing is downloaded and the crop is the usual
    224 of 256. `name` may then also be `MODULE:FUNCTION`, whose `function(pretrained=False)` builds
    a network for 224-pixel images with ImageNet's normalisation. That module is imported.
    """

    def __init__(self, name: str, weights: str | Path | None = None) -> None:
        super().__init__()
        self.classes = tuple(imagenet_classes())
        with torch.random.fork_rng(devices=[]):  # Initial weights must not use the caller's draws.
            if weights is not None and ":" in name:
                self.size = 224
                self.normalise, self.backbone = imagenet_normalise(), _build(name)
            else:
                self._from_timm(name, pretrained=weights is None)
        if weights is not None:
            self.preset = "margin"
            load_foreign(self.backbone, weights)
        self.to(memory_format=torch.channels_last)

    def _from_timm(self, name: str, pretrained: bool) -> None:
        timm = require("timm", "evaluate")
        try:
            stated = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
        except RuntimeError:  # an unknown tag
            stated = None
        if stated is None or (pretrained and not stated.has_weights):
            raise ValueError(
                f"{name!r} is neither a run folder, a checkpoint, nor a name from "
                "timm.list_pretrained()"
            )
        if pretrained and stated.num_classes != len(self.classes):
            raise ValueError(f"{name} has {stated.num_classes} outputs, not ImageNet's 1,000")
        self.size = stated.input_size[-1]
        self.preset = "margin" if stated.crop_pct < (_MARGIN_CROP + 1) / 2 else "short-side"
        if stated.crop_mode == "squash":
            self.preset = "squash"
        self.normalise, self.backbone = make_backbone(
            name, len(self.classes), self.size, pretrained=pretrained
        )

    @property
    def fixed_size(self) -> bool:
        """Whether it takes images of `size` alone. Of a network not from timm, that is assumed."""
        stated = getattr(self.backbone, "pretrained_cfg", None)
        return stated.get("fixed_input_size", False) if stated else True

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(self.normalise(images).contiguous(memory_format=torch.channels_last))


def _build(name: str) -> Any:
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{name} is not on Python's path: {error}") from None
    return function(pretrained=False)
