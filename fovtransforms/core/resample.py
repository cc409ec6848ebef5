"""What the operators that resample images share."""

from collections.abc import Callable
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


def _reader(images: Tensor, index: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """A function from whole (y, x) to `[..., h, w, C]`. It gathers from one table of pixels."""
    channels, height, width = images.shape[-3:]
    framed = torch.nn.functional.pad(to_float(images), [1, 1, 1, 1])
    pixels = framed.movedim(-3, -1).reshape(-1, channels)
    first_rows = index[..., None, None] * (height + 2)

    def at(y: Tensor, x: Tensor) -> Tensor:
        rows = y.nan_to_num().clamp(-1, height).long() + 1
        columns = x.nan_to_num().clamp(-1, width).long() + 1
        return pixels[(first_rows + rows) * (width + 2) + columns]

    return at


def read(images: Tensor, index: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The pixels (y, x), `[..., h, w]`, of the images `index`, `[...]`, and zero outside them."""
    return _reader(images, index)(y.detach(), x.detach()).movedim(-1, -3)


def interpolate(images: Tensor, index: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """`read` between pixels, bilinearly."""
    at, top, left = _reader(images, index), y.detach().floor(), x.detach().floor()
    down, right = (y - top)[..., None], (x - left)[..., None]
    upper, lower = (
        at(row, left) * (1 - right) + at(row, left + 1) * right for row in (top, top + 1)
    )
    return (upper * (1 - down) + lower * down).movedim(-1, -3)


def filter_separably(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Float `[..., C, h, w]`, from weights `down`, `[..., h, H]`, and `across`, `[..., w, W]`."""
    return down[..., None, :, :] @ to_float(images) @ across[..., None, :, :].transpose(-1, -2)


def scattering(name: str, gradients: Tensor) -> Any:
    """An adjoint operator, or its twin where the kernel's atomic sums would break determinism."""
    ordered = not gradients.is_cpu and torch.are_deterministic_algorithms_enabled()
    return getattr(ops, f"{name}_twin" if ordered else name)


def stand_in(shape: torch.Size, like: Tensor) -> Tensor:
    """Gives an adjoint the shape of the images, without keeping them alive until backward."""
    return like.new_zeros(()).expand(shape)
