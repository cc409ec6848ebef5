"""Choosing a few images, and showing them. Figures and axes are matplotlib's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from .._utils.extras import require
from ..datasets import Samples, make_loader

_LONGEST_NAME = 18


def best_fits(
    figure: Any,
    rule: str,
    count: int,
    conditions: Sequence[np.ndarray],
    rank: np.ndarray | int = 0,
    spare: int = 0,
) -> np.ndarray:
    """Positions of `count` images that meet the most conditions, by falling `rank` among equals.

    Up to `spare` more follow, if they meet them all. The figure is told the rule and how many
    meet it, since chosen examples prove little.
    """
    met = np.sum(conditions, 0)
    fits = int((met == len(conditions)).sum())
    others = " The nearest fill the other places." if fits < min(count, len(met)) else ""
    note = f"Chosen: {rule}, as on {fits:,} of {len(met):,} images.{others}"
    figure.supxlabel(f"\n{note}", size="small")  # The blank line keeps it off the captions.
    best_first = np.lexsort([-np.broadcast_to(rank, met.shape), -met])
    return best_first[: np.clip(fits, count, count + spare)]


def in_words(classes: Sequence[str]) -> list[str]:
    """The first word or phrase for each WordNet id. Other names stay."""
    words = require("timm.data", "evaluate").ImageNetInfo().label_descriptions(as_dict=True)
    return [words.get(name, name).partition(",")[0][:_LONGEST_NAME] for name in classes]


def crops(samples: Samples, size: int, preset: str | None = None) -> Tensor:
    """Return all of a few samples as one uint8 batch, on any rank."""
    crop: dict[str, Any] = {"train": False, "size": size, "preset": preset or "short-side"}
    [(images, _)] = make_loader(samples, batch_size=len(samples), workers=0, sharded=False, **crop)
    return images


def show(axes: Any, image: Tensor | Image.Image, title: str) -> None:
    pixels = image if isinstance(image, Tensor) else pil_to_tensor(image)
    height, width = pixels.shape[1:]
    pixels = pixels / 255 if pixels.dtype == torch.uint8 else pixels.float().clamp(0, 1)
    axes.imshow(pixels.permute(1, 2, 0).cpu().numpy(), extent=(0, width, height, 0))
    axes.set_title(title, fontsize="small", parse_math=False)
    axes.set_axis_off()
    axes.set_autoscale_on(False)
