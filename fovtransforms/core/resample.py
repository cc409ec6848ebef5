"""What the operators that resample images share."""

from typing import Any

import torch
from torch import Tensor

from .images import to_float
from .library import ops


def number_images(images: Tensor) -> Tensor:
    """The flat index of each image, in the shape of the leading dimensions."""
    count = 1
    for size in images.shape[:-3]:
        count *= size
    return torch.arange(count, device=images.device).view(images.shape[:-3])


def read(images: Tensor, index: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The pixels (y, x), `[..., h, w]`, of the images `index`, `[...]`, and zero outside them."""
    height, width = images.shape[-2:]
    stack = to_float(images).reshape(images.shape[:-3].numel(), *images.shape[-3:])
    framed = torch.nn.functional.pad(stack, [1, 1, 1, 1])
    rows = y.nan_to_num().clamp(-1, height).long() + 1
    columns = x.nan_to_num().clamp(-1, width).long() + 1
    return framed[index[..., None, None], :, rows, columns].movedim(-1, -3)


def interpolate(images: Tensor, index: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """`read` between pixels, bilinearly."""
    top, left = y.detach().floor(), x.detach().floor()
    down, right = (y - top)[..., None, :, :], (x - left)[..., None, :, :]
    upper, lower = (
        read(images, index, row, left) * (1 - right) + read(images, index, row, left + 1) * right
        for row in (top, top + 1)
    )
    return upper * (1 - down) + lower * down


def scattering(name: str, gradients: Tensor) -> Any:
    """An adjoint operator, or its twin where the kernel's atomic sums would break determinism."""
    ordered = not gradients.is_cpu and torch.are_deterministic_algorithms_enabled()
    return getattr(ops, f"{name}_twin" if ordered else name)


def stand_in(shape: torch.Size, like: Tensor) -> Tensor:
    """Gives an adjoint the shape of the images, without keeping them alive until backward."""
    return like.new_zeros(()).expand(shape)
