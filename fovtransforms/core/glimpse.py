"""The `glimpse` operator and its adjoint."""

import math
from typing import Any

import torch
from torch import Tensor

from .images import adjoint_of, as_output, float_dtype, nan_unless, new_images
from .library import ops, register
from .resample import filter_separably, interpolate, read, scattering, stand_in


def _places(begin: Tensor, end: Tensor, size: int) -> Tensor:
    """The pixel indices that `size` outputs read, clamped to the box."""
    begin, length = begin[..., None], (end - begin)[..., None]
    offsets = (torch.arange(size, device=begin.device) + 0.5) * (length / size) - 0.5
    first = ((length - 1) / 2).clamp(max=0)  # a box under a pixel wide reads its centre
    places = begin + offsets.clamp(first, torch.maximum(length - 1, first))
    return torch.where(length > 0, places, -2)


def _triangles(begin: Tensor, end: Tensor, size: int, length: int) -> Tensor:
    """`[..., size, length]`: the antialiased weights along one axis. See `cpp/common/glimpse.h`."""
    pixels = torch.arange(length, device=begin.device)
    bilinear = (1 - (pixels - _places(begin, end, size)[..., None]).abs()).clamp(min=0)
    begin, end = begin[..., None, None], end[..., None, None]
    step = ((end - begin) / size).clamp(min=1)
    centres = begin + (torch.arange(size, device=begin.device)[:, None] + 0.5) * step - 0.5

    def triangle(places: Tensor) -> Tensor:
        return (1 - (places - centres).abs() / step).clamp(min=0)

    # The total counts the overhang too, which may be of any size, so it is in closed form.
    first, stop = begin.floor(), end.ceil()
    low = torch.maximum((centres - step).floor() + 1, first)
    high = torch.minimum((centres + step).ceil(), stop)
    middle = (centres.floor() + 1).clamp(low, high)
    total = sum((b - a) * triangle((a + b - 1) / 2) for a, b in ((low, middle), (middle, high)))
    total = total - (begin - first) * triangle(first) - (stop - end) * triangle(stop - 1)
    covered = (pixels + 1 - begin).clamp(0, 1) * (end - pixels).clamp(0, 1)
    return torch.where(step > 1, triangle(pixels) * covered / total, bilinear).nan_to_num(0, 0, 0)


def twin(
    images: Tensor,
    boxes: Tensor,
    index: Tensor,
    height: int,
    width: int,
    nearest: bool,
    antialias: bool = False,
) -> Tensor:
    count = math.prod(images.shape[:-3])
    x0, y0, x1, y1 = boxes.to(float_dtype(images)).unbind(-1)
    sides = torch.stack([x1 - x0, y1 - y0])
    valid = ((sides >= 0) & sides.isfinite()).all(0) & (index >= 0) & (index < count)
    y, x = _places(y0, y1, height)[..., :, None], _places(x0, x1, width)[..., None, :]
    index = index.clamp(0, count - 1)
    if nearest:
        glimpses = read(images, index, (y + 0.5).floor(), (x + 0.5).floor())
    elif antialias:
        down = _triangles(y0, y1, height, images.shape[-2])
        across = _triangles(x0, x1, width, images.shape[-1])
        glimpses = filter_separably(images.reshape(count, *images.shape[-3:])[index], down, across)
    else:
        glimpses = interpolate(images, index, y.nan_to_num(), x.nan_to_num())
    return as_output(nan_unless(valid, glimpses), images)


def _fake(
    images: Tensor, boxes: Tensor, index: Tensor, height: int, width: int, *options: bool
) -> Tensor:
    batch = torch.broadcast_shapes(boxes.shape[:-1], index.shape)
    return new_images(images, [*batch, images.shape[-3], height, width])


def _adjoint_fake(gradients: Tensor, images: Tensor, *others: Any) -> Tensor:
    return new_images(images, images.shape, as_float=True)


def _adjoint_twin(
    gradients: Tensor,
    images: Tensor,
    boxes: Tensor,
    index: Tensor,
    nearest: bool,
    antialias: bool = False,
) -> Tensor:
    height, width = gradients.shape[-2:]
    sums = adjoint_of(
        lambda x: twin(x, boxes, index, height, width, nearest, antialias), images.shape, gradients
    )
    return as_output(sums, images, as_float=True)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    images, boxes, index, _, _, *ctx.options = inputs
    ctx.save_for_backward(boxes, index)
    ctx.shape = images.shape


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    adjoint = scattering("glimpse_adjoint", gradients)
    sums = adjoint(gradients, stand_in(ctx.shape, gradients), *ctx.saved_tensors, *ctx.options)
    return sums, *[None] * 6


def _adjoint_remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    gradients, _, boxes, index, *ctx.options = inputs
    ctx.save_for_backward(boxes, index)
    ctx.size = gradients.shape[-2:]


def _adjoint_backward(ctx: Any, images: Tensor) -> tuple[Tensor | None, ...]:
    return ops.glimpse(images, *ctx.saved_tensors, *ctx.size, *ctx.options), *[None] * 5


register("glimpse", twin=twin, fake=_fake, backward=_backward, setup_context=_remember)
register(
    "glimpse_adjoint",
    twin=_adjoint_twin,
    fake=_adjoint_fake,
    backward=_adjoint_backward,
    setup_context=_adjoint_remember,
)
