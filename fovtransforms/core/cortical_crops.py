"""The `cortical_crops` operator and its adjoint."""

import math
from typing import Any

import torch
from torch import Tensor

from .images import (
    adjoint_of,
    as_output,
    broadcast_shape,
    float_dtype,
    nan_unless,
    new_images,
)
from .library import ops, register
from .resample import filter_separably, stand_in


def _gaussians(fixations: Tensor, side: int, size: int, length: int) -> Tensor:
    """`[..., size, length]`: the weights along one axis, cut at 4σ and at the square's edges."""
    step, device = side // size, fixations.device
    pixels = torch.arange(length, device=device) - (fixations.floor()[..., None, None] - side // 2)
    distances = pixels - torch.arange(step // 2, side, step, device=device)[:, None]
    kept = (distances.abs() <= 2 * step) & (pixels >= 0) & (pixels < side)
    total = sum(math.exp(-2 * (k / step) ** 2) for k in range(-2 * step, 2 * step + 1))
    # Zeroing the far exponents first spares `exp` its slow underflows.
    return kept * (torch.where(kept, distances / step, 0).square() * -2).exp() / total


def twin(images: Tensor, fixations: Tensor, sides: list[int], size: int) -> Tensor:
    (height, width), (x, y) = images.shape[-2:], fixations.to(float_dtype(images)).unbind(-1)
    views = [
        filter_separably(
            images, _gaussians(y, side, size, height), _gaussians(x, side, size, width)
        )
        for side in sides
    ]
    valid = fixations.isfinite().all(-1, keepdim=True)
    return as_output(nan_unless(valid, torch.stack(views, -4)), images)


def _fake(images: Tensor, fixations: Tensor, sides: list[int], size: int) -> Tensor:
    *batch, channels, _, _ = broadcast_shape(images, fixations.shape[:-1])
    return new_images(images, [*batch, len(sides), channels, size, size])


def _adjoint_fake(gradients: Tensor, images: Tensor, fixations: Tensor, sides: list[int]) -> Tensor:
    batch = torch.broadcast_shapes(gradients.shape[:-4], fixations.shape[:-1])
    return new_images(gradients, [*batch, *images.shape[-3:]], as_float=True)


def _adjoint_twin(gradients: Tensor, images: Tensor, fixations: Tensor, sides: list[int]) -> Tensor:
    result, size = _adjoint_fake(gradients, images, fixations, sides), gradients.shape[-1]
    return result.copy_(
        adjoint_of(lambda x: twin(x, fixations, sides, size), result.shape, gradients)
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    images, fixations, ctx.sides, _ = inputs
    ctx.save_for_backward(fixations)
    ctx.shape = images.shape


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    # No two threads add to one pixel, so the kernel is deterministic on a GPU too.
    images = stand_in(ctx.shape, gradients)
    sums = ops.cortical_crops_adjoint(gradients, images, *ctx.saved_tensors, ctx.sides)
    return sums, None, None, None


def _adjoint_remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    gradients, _, fixations, ctx.sides = inputs
    ctx.save_for_backward(fixations)
    ctx.size = gradients.shape[-1]


def _adjoint_backward(ctx: Any, images: Tensor) -> tuple[Tensor | None, ...]:
    return ops.cortical_crops(images, *ctx.saved_tensors, ctx.sides, ctx.size), None, None, None


register(
    "cortical_crops",
    twin=twin,
    fake=_fake,
    backward=_backward,
    setup_context=_remember,
    own_dims=(3, 1),
)
register(
    "cortical_crops_adjoint",
    twin=_adjoint_twin,
    fake=_adjoint_fake,
    backward=_adjoint_backward,
    setup_context=_adjoint_remember,
    own_dims=(4, 3, 1),
)
