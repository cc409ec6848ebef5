"""The operators that move whole pixels: `shuffle_patches` and `paste`."""

from typing import Any

import torch
from torch import Tensor

from .images import as_output, broadcast_shape, new_images, to_float
from .library import ops, register
from .resample import number_images, read


def _pixel_grid(images: Tensor) -> tuple[Tensor, Tensor]:
    y, x = (torch.arange(size, device=images.device) for size in images.shape[-2:])
    return y[:, None], x


def shuffle_twin(images: Tensor, permutation: Tensor, rows: int, columns: int) -> Tensor:
    y, x = _pixel_grid(images)
    height, width = images.shape[-2] // rows, images.shape[-1] // columns
    on_grid = (y < rows * height) & (x < columns * width)
    patch = permutation[..., torch.where(on_grid, y // height * columns + x // width, 0)]
    source_y = torch.where(on_grid, patch // columns * height + y % height, y)
    source_x = torch.where(on_grid, patch % columns * width + x % width, x)
    invalid = on_grid & ((patch < 0) | (patch >= rows * columns))
    shuffled = read(images, number_images(images), source_y, source_x)
    return as_output(shuffled.masked_fill(invalid[..., None, :, :], torch.nan), images)


def _shuffle_fake(images: Tensor, permutation: Tensor, rows: int, columns: int) -> Tensor:
    return new_images(images, broadcast_shape(images, permutation.shape[:-1]))


def _shuffle_remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.grid = inputs[2:]


def _shuffle_backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    patches, inverse = ctx.saved_tensors[0].sort()
    # A GPU does not notice a repeated patch. Its gradient then has NaN, not plausible errors.
    inverse = inverse.where(patches == torch.arange(patches.shape[-1], device=patches.device), -1)
    return ops.shuffle_patches(gradients, inverse, *ctx.grid), None, None, None


def _paste_sources(masks: Tensor, canvas: Tensor, pieces: Tensor) -> tuple[Tensor, Tensor]:
    """The (y, x) that each pixel of the canvas shows, or -1 where it shows the background."""
    y, x = _pixel_grid(canvas)
    source_y = source_x = y.new_full((), -1)
    for piece in pieces.clamp(-(1 << 24), 1 << 24).split(6, -1):
        x0, y0, x1, y1, left, top = piece[..., None, None].unbind(-3)
        from_y, from_x = y - top + y0, x - left + x0
        shown = (from_y >= y0) & (from_y < y1) & (from_x >= x0) & (from_x < x1)
        shown = shown & (read(masks, number_images(masks), from_y, from_x)[..., 0, :, :] > 0)
        source_y, source_x = from_y.where(shown, source_y), from_x.where(shown, source_x)
    return source_y, source_x


def paste_twin(images: Tensor, masks: Tensor, backgrounds: Tensor, pieces: Tensor) -> Tensor:
    y, x = _paste_sources(masks, backgrounds, pieces)
    foreground = read(images, number_images(images), y, x)
    return as_output(foreground.where(y[..., None, :, :] >= 0, to_float(backgrounds)), images)


def _paste_fake(images: Tensor, masks: Tensor, backgrounds: Tensor, pieces: Tensor) -> Tensor:
    batches = images.shape[:-3], masks.shape[:-3], pieces.shape[:-1]
    return new_images(images, broadcast_shape(backgrounds, *batches))


def _paste_remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1], inputs[3])


def _paste_backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    masks, pieces = ctx.saved_tensors
    height, width = masks.shape[-2:]
    # Pasting each pixel's own place shows where it went. Float32 holds those of 4096² exactly.
    dtype = torch.float32 if height * width <= 1 << 24 else torch.float64
    places = torch.arange(height * width, dtype=dtype, device=masks.device).view(1, height, width)
    nowhere = places.new_full((), -1).expand(1, *gradients.shape[-2:])
    sources = ops.paste(places, masks, nowhere, pieces)
    shown = sources >= 0
    targets = sources.clamp(min=0).long().expand_as(gradients).flatten(-2)
    sums = gradients.new_zeros(*gradients.shape[:-2], height * width)
    sums = sums.scatter_add(-1, targets, gradients.where(shown, 0).flatten(-2))
    background = gradients.masked_fill(shown, 0) if ctx.needs_input_grad[2] else None
    return sums.unflatten(-1, (height, width)), None, background, None


register(
    "shuffle_patches",
    twin=shuffle_twin,
    fake=_shuffle_fake,
    backward=_shuffle_backward,
    setup_context=_shuffle_remember,
    own_dims=(3, 1),
)
register(
    "paste",
    twin=paste_twin,
    fake=_paste_fake,
    backward=_paste_backward,
    setup_context=_paste_remember,
    own_dims=(3, 3, 3, 1),
)
