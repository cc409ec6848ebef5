"""The operations of RandAugment and AutoAugment, on uint8 batches `[B, 3, S, S]` on any device.

They follow torchvision's, and call them where those are quick and never wait for the device.
"""

import math
from collections.abc import Callable
from functools import lru_cache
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

    def __call__(self, images: Tensor) -> Tensor:
        if self.name in _WARPS:
            source, inside = _warp_table(self, images.shape[-1], images.device)
            flat = images.flatten(-2)
            return flat.gather(-1, source.expand_as(flat)).mul_(inside).view_as(images)
        return _RECOLOURINGS[self.name](images, self.magnitude)

    def matrix(self, size: int) -> np.ndarray:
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
            matrix[:2, 2] = size / 2 * (1 - matrix[:2, :2].sum(axis=1))
        return matrix


@lru_cache(maxsize=64)
def _warp_table(operation: Operation, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each output pixel, the index of the nearest source pixel and whether there is one."""
    y, x = np.mgrid[:size, :size].reshape(2, -1) + 0.5
    source = np.linalg.inv(operation.matrix(size))[:2] @ [x, y, np.ones_like(x)]
    column, row = np.rint(source - 0.5).astype(np.int64)
    inside = (column >= 0) & (column < size) & (row >= 0) & (row < size)
    index = torch.from_numpy((row * size + column) * inside)
    return index.to(device), torch.from_numpy(inside).to(device, torch.uint8)


def _blend(images: Tensor, base: Tensor, magnitude: float) -> Tensor:
    """Move float `images` away from `base`, in place."""
    return images.mul_(1 + magnitude).sub_(base, alpha=magnitude).clamp_(0, 255).to(torch.uint8)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=-3)
    return red.mul(0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114).floor_()


def _saturate(images: Tensor, magnitude: float) -> Tensor:
    images = images.float()
    return _blend(images, _grey(images), magnitude)


def _contrast(images: Tensor, magnitude: float) -> Tensor:
    images = images.float()
    # In double precision the sum is exact, so it does not depend on the number of threads.
    mean = _grey(images).mean((-2, -1), keepdim=True, dtype=torch.float64)
    return _blend(images, mean.float(), magnitude)


def _sharpen(images: Tensor, magnitude: float) -> Tensor:
    """Blend with a 3×3 mean whose centre counts five times. The border stays as it is."""
    pixels = images.float()
    rows = (pixels[..., :-2, :] + pixels[..., 1:-1, :]).add_(pixels[..., 2:, :])
    total = (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:])
    interior = pixels[..., 1:-1, 1:-1]
    smooth = total.add_(interior, alpha=4).div_(13).round_()
    interior.sub_(smooth.sub_(interior), alpha=magnitude)
    return pixels.clamp_(0, 255).to(torch.uint8)


def _solarise(images: Tensor, magnitude: float) -> Tensor:
    # Comparisons and `where` are not vectorised for bytes; this is 255 from the threshold upwards.
    threshold = math.ceil(255 * magnitude)
    if threshold == 0:
        return ~images
    return images ^ images.clamp(threshold - 1, threshold).sub_(threshold - 1).mul_(255)


_RECOLOURINGS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "Brightness": lambda images, magnitude: tv.adjust_brightness(images, 1 + magnitude),
    "Color": _saturate,
    "Contrast": _contrast,
    "Sharpness": _sharpen,
    "Posterize": lambda images, magnitude: tv.posterize(images, int(magnitude)),
    "Solarize": _solarise,
    "AutoContrast": lambda images, _: tv.autocontrast(images),
    "Equalize": lambda images, _: tv.equalize(images),
    "Invert": lambda images, _: ~images,
    "Identity": lambda images, _: images,
}
