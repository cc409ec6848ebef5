"""The `glimpse` operator and its adjoint."""

from typing import Any

import torch
from torch import Tensor

from .images import adjoint_of, as_output, float_dtype, nan_unless, new_images
from .library import ops, register
from .resample import interpolate, read, scattering, stand_in


def _places(begin: Tensor, end: Tensor, size: int) -> Tensor:
    """The pixel indices that `size` outputs read, clamped to the box."""
    begin, length = begin[..., None], (end - begin)[..., None]
    offsets = (torch.arange(size, device=begin.device) + 0.5) * (length / size) - 0.5
    first = ((length - 1) / 2).clamp(max=0)  # a box under a pixel wide reads its centre
    places = begin + offsets.clamp(first, torch.maximum(length - 1, first))
    return torch.where(length > 0, places, -2)


def twin(
    images: Tensor, boxes: Tensor, index: Tensor, height: int, width: int, nearest: bool
) -> Tensor:
    count = images.shape[:-3].numel()
    x0, y0, x1, y1 = boxes.to(float_dtype(images)).unbind(-1)
    sides = torch.stack([x1 - x0, y1 - y0])
    valid = ((sides >= 0) & sides.isfinite()).all(0) & (index >= 0) & (index < count)
    y, x = _places(y0, y1, height)[..., :, None], _places(x0, x1, width)[..., None, :]
    index = index.clamp(0, count - 1)
    if nearest:
        glimpses = read(images, index, (y + 0.5).floor(), (x + 0.5).floor())
    else:
        glimpses = interpolate(images, index, y.nan_to_num(), x.nan_to_num())
    return as_output(nan_unless(valid, glimpses), images)


def _fake(
    images: Tensor, boxes: Tensor, index: Tensor, height: int, width: int, nearest: bool
) -> Tensor:
    batch = torch.broadcast_shapes(boxes.shape[:-1], index.shape)
    return new_images(images, [*batch, images.shape[-3], height, width])


def _adjoint_fake(gradients: Tensor, images: Tensor, *others: Any) -> Tensor:
    return new_images(images, images.shape, as_float=True)


def _adjoint_twin(
    gradients: Tensor, images: Tensor, boxes: Tensor, index: Tensor, nearest: bool
) -> Tensor:
    height, width = gradients.shape[-2:]
    sums = adjoint_of(
        lambda x: twin(x, boxes, index, height, width, nearest), images.shape, gradients
    )
    return as_output(sums, images, as_float=True)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    images, boxes, index, _, _, ctx.nearest = inputs
    ctx.save_for_backward(boxes, index)
    ctx.shape = images.shape


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    adjoint = scattering("glimpse_adjoint", gradients)
    sums = adjoint(gradients, stand_in(ctx.shape, gradients), *ctx.saved_tensors, ctx.nearest)
    return sums, None, None, None, None, None


def _adjoint_remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    gradients, _, boxes, index, ctx.nearest = inputs
    ctx.save_for_backward(boxes, index)
    ctx.size = gradients.shape[-2:]


def _adjoint_backward(ctx: Any, images: Tensor) -> tuple[Tensor | None, ...]:
    return ops.glimpse(images, *ctx.saved_tensors, *ctx.size, ctx.nearest), None, None, None, None


register("glimpse", twin=twin, fake=_fake, backward=_backward, setup_context=_remember)
register(
    "glimpse_adjoint",
    twin=_adjoint_twin,
    fake=_adjoint_fake,
    backward=_adjoint_backward,
    setup_context=_adjoint_remember,
)
