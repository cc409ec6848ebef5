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
            source, inside = _warp_table(self, images.shape[-2:], images.device)
            flat = images.flatten(-2)
            return flat.gather(-1, source.expand_as(flat)).mul_(inside).view_as(images)
        return _RECOLOURINGS[self.name](images, self.magnitude)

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


@lru_cache(maxsize=64)
@torch.autocast("cpu", enabled=False)
def _warp_table(
    operation: Operation, size: tuple[int, int], device: torch.device
) -> tuple[Tensor, Tensor]:
    """For each output pixel, the index of the nearest source pixel and whether there is one."""
    # torchvision warps an image of pixel numbers, so ties between pixels fall as they do there.
    numbers = torch.arange(1, math.prod(size) + 1, dtype=torch.float32).view(1, *size)
    name, magnitude = operation
    along = np.eye(2)[int(name.endswith("Y"))]
    if name == "Rotate":
        numbers = tv.rotate(numbers, magnitude)
    elif name.startswith("Shear"):
        shear = (along * math.degrees(math.atan(magnitude))).tolist()
        numbers = tv.affine(numbers, 0, [0, 0], 1, shear, center=[0, 0])
    else:
        numbers = tv.affine(numbers, 0, (along * int(magnitude)).tolist(), 1, [0, 0])
    numbers = numbers.flatten().to(device, torch.int64)
    return (numbers - 1).clamp_(min=0), (numbers > 0).to(torch.uint8)


def _to_bytes(images: Tensor) -> Tensor:
    # On the CPU, going by way of int16 is four times faster than going straight.
    return images.clamp_(0, 255).to(torch.int16).to(torch.uint8)


def _blend(images: Tensor, base: Tensor, magnitude: float) -> Tensor:
    """Move float `images` away from `base`, in place."""
    return _to_bytes(images.mul_(1 + magnitude).sub_(base, alpha=magnitude))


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
    return _to_bytes(pixels)


def _solarise(images: Tensor, magnitude: float) -> Tensor:
    # Comparisons and `where` are not vectorised for bytes; this is 255 from the threshold upwards.
    threshold = math.ceil(magnitude)
    if threshold == 0:
        return ~images
    return images ^ images.clamp(threshold - 1, threshold).sub_(threshold - 1).mul_(255)


def _equalise(images: Tensor) -> Tensor:
    if not images.is_cpu:  # There, `bincount` would wait for the device.
        return tv.equalize(images)
    planes = images.flatten(-2).flatten(0, 1).long()
    entries = planes.add_(256 * torch.arange(len(planes))[:, None]).numpy()
    counts = np.bincount(entries.ravel(), minlength=256 * len(planes)).reshape(-1, 256)
    darker = counts.cumsum(axis=1) - counts
    # As in Pillow, the pixels at the brightest level do not count towards the step.
    step = np.where(counts, darker, 0).max(axis=1, keepdims=True) // 255
    table = np.where(step, (darker + step // 2) // step.clip(1), np.arange(256)).clip(0, 255)
    return torch.from_numpy(table.astype(np.uint8).take(entries)).view_as(images)


_RECOLOURINGS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "Brightness": lambda images, magnitude: _to_bytes(images.float().mul_(1 + magnitude)),
    "Color": _saturate,
    "Contrast": _contrast,
    "Sharpness": _sharpen,
    "Posterize": lambda images, magnitude: tv.posterize(images, int(magnitude)),
    "Solarize": _solarise,
    "AutoContrast": lambda images, _: tv.autocontrast(images),
    "Equalize": lambda images, _: _equalise(images),
    "Invert": lambda images, _: ~images,
    "Identity": lambda images, _: images,
}
