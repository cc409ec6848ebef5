"""Fixation policies. A policy maps `[B, C, H, W]` images to `[B, K, 2]` points (x, y)."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from .._utils.devices import upload

FixationPolicy = Callable[[Tensor], Tensor]


class SeeingPolicy(ABC):
    """A policy that runs the classifier's network to choose, and so can hand over its logits."""

    @abstractmethod
    def __call__(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def view_logits(self, images: Tensor) -> Tensor:
        """Return the `[B, K, classes]` logits of the views at the points that it chooses."""


def _for_each(images: Tensor, points: list[list[int]]) -> Tensor:
    on_host = torch.tensor(points, dtype=torch.float32)
    return upload(on_host, images.device).expand(images.shape[0], -1, -1)


def centre(images: Tensor) -> Tensor:
    """Look once, at the middle of each image."""
    height, width = images.shape[-2:]
    return _for_each(images, [[width // 2, height // 2]])


def five_fixed(images: Tensor) -> Tensor:
    """Look at the middle, and at the four corners moved in by a sixth of each side."""
    height, width = images.shape[-2:]
    left, top = width // 6, height // 6
    right, bottom = width - left, height - top
    middle = [width // 2, height // 2]
    return _for_each(images, [[left, top], [right, top], middle, [left, bottom], [right, bottom]])


POLICIES: dict[str, FixationPolicy] = {"center": centre, "five": five_fixed}
