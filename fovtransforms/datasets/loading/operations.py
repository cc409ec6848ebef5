"""The operations of RandAugment and AutoAugment, in the terms of the core's `augment`."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as tv

_WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")


class Operation(NamedTuple):
    """One of torchvision's operations, by its name there, at one magnitude."""

    name: str
    magnitude: float = 0.0

    @property
    def is_warp(self) -> bool:
        return self.name in _WARPS

    def matrix(self, size: tuple[int, int]) -> np.ndarray:
        """The 3×3 matrix that moves a point (x, y, 1) as the operation moves the image."""
        matrix = np.eye(3)
        axis = int(self.name.endswith("Y"))
        if self.name.startswith("Shear"):
            matrix[axis, 1 - axis] = -self.magnitude
        elif self.name.startswith("Translate"):
            matrix[axis, 2] = int(self.magnitude)
        elif self.name == "Rotate":
            angle = math.radians(self.magnitude)
            matrix[:2, :2] = [
                [math.cos(angle), math.sin(angle)],
                [-math.sin(angle), math.cos(angle)],
            ]
            matrix[:2, 2] = (np.eye(2) - matrix[:2, :2]) @ size[::-1] / 2
        return matrix

    @torch.autocast("cpu", enabled=False)
    def sources(self, size: tuple[int, int]) -> Tensor:
        """int32 `[H, W]`: the flat index of the pixel that a warp brings to each place, or -1."""
        # torchvision warps an image of pixel numbers, so ties between pixels fall as they do there.
        numbers = torch.arange(1, math.prod(size) + 1, dtype=torch.float32).view(1, *size)
        along = np.eye(2)[int(self.name.endswith("Y"))]
        if self.name == "Rotate":
            numbers = tv.rotate(numbers, self.magnitude)
        elif self.name.startswith("Shear"):
            shear = (along * math.degrees(math.atan(self.magnitude))).tolist()
            numbers = tv.affine(numbers, 0, [0, 0], 1, shear, center=[0, 0])
        else:
            numbers = tv.affine(numbers, 0, (along * int(self.magnitude)).tolist(), 1, [0, 0])
        return numbers[0].int() - 1
