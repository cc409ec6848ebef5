"""The `rblur` operator and its adjoint."""

from typing import Any

import torch
from torch import Tensor

from .._utils.devices import upload
from . import noise
from .images import (
    adjoint_of,
    as_output,
    broadcast_shape,
    count_colours,
    nan_unless,
    new_images,
    to_float,
)
from .library import ops, register
from .line_blur import blur_lines
from .twins import constants

Rings = list[list[list[float]]]  # for each pathway, rows of (half-width, acuity, sigma)


def _whole_distances(size: int, fixations: Tensor) -> Tensor:
    """floor(|pixel centre - fixation|), in a form that float32 cannot round up."""
    pixels = torch.arange(size, device=fixations.device)
    index = (fixations[..., None].nan_to_num() - 0.5).clamp(-(2**20), 2**20)
    return torch.maximum(pixels - index.ceil(), index.floor() - pixels).long()


def _on_device(numbers: list[Any], dtype: torch.dtype, like: Tensor) -> Tensor:
    return upload(torch.tensor(numbers, dtype=dtype, device="cpu"), like.device)


def _levels(far: Tensor, shift: Tensor, rings: Rings, pathway: int, quantize: bool) -> Tensor:
    """The row of a pathway's table for lines that are `far`, at the viewing distance `shift`."""
    half_widths = [int(ring[0]) for ring in rings[pathway if quantize else 0]]
    edges = _on_device(half_widths, torch.int64, far)
    if quantize:
        return ((far[..., None] >= edges[:-1]).sum(-1) - shift).clamp(min=0)
    offset = edges[shift.clamp(max=len(half_widths) - 1)] - half_widths[0]
    return (far - offset).clamp(0, half_widths[-1] - 1)


def twin(
    images: Tensor,
    fixations: Tensor,
    viewing_distances: Tensor,
    visual_field: int | None,
    beta: float,
    quantize: bool,
    desaturate: bool,
    noise_std: float = 0.0,
    seeds: Tensor | None = None,
) -> Tensor:
    """R-Blur in two wedges: blur once by each row's ring and once by each column's, and pick."""
    values = to_float(images) if seeds is None else noise.twin(to_float(images), noise_std, seeds)
    shape = broadcast_shape(values, fixations.shape[:-1], viewing_distances.shape)
    height, width = map(int, images.shape[-2:])
    if height * width == 0:
        return as_output(values.expand(shape), images)
    field = max(height, width) if visual_field is None else visual_field
    *rings, _ = constants(ops.acuity_tables, field, beta, True)
    *tables, radius = constants(ops.acuity_tables, field, beta, quantize)

    if viewing_distances.is_floating_point():
        choices = max(min(map(len, rings)) - 1, 1)
        viewing_distances = (viewing_distances * choices).long().clamp(0, choices - 1)
    valid = fixations.isfinite().all(-1) & (viewing_distances >= 0)
    shift = viewing_distances.clamp(min=0)[..., None, None]
    dy = _whole_distances(height, fixations[..., 1])[..., None, :]
    dx = _whole_distances(width, fixations[..., 0])[..., None, :]
    by_row = dy[..., :, None] >= dx[..., None, :]

    def pathway(planes: Tensor, which: int) -> tuple[Tensor, Tensor]:
        """Each pixel's acuity, and its value under the blur of its ring."""
        _, acuities, sigmas = _on_device(tables[which], planes.dtype, planes).unbind(-1)
        rows, columns = (_levels(far, shift, rings, which, quantize) for far in (dy, dx))
        acuity = acuities[rows][..., :, None].where(by_row, acuities[columns][..., None, :])
        return acuity, torch.where(by_row, *blur_lines(planes, sigmas, radius, rows, columns))

    count = count_colours(images)
    colours, alpha = values[..., :count, :, :], values.expand(shape)[..., count:, :, :]
    c, result = pathway(colours, 0)
    if desaturate:
        g, grey = pathway(colours.mean(-3, keepdim=True), 1)
        result = result.lerp(grey, g / (c + g))
    result = result * nan_unless(valid, result.new_ones(()))  # a product spoils the gradient too
    return as_output(torch.cat([result, alpha], -3) if alpha.shape[-3] else result, images)


def adjoint_twin(
    gradients: Tensor,
    fixations: Tensor,
    viewing_distances: Tensor,
    visual_field: int | None,
    beta: float,
    quantize: bool,
    desaturate: bool,
) -> Tensor:
    options = fixations, viewing_distances, visual_field, beta, quantize, desaturate
    shape = broadcast_shape(gradients, fixations.shape[:-1], viewing_distances.shape)
    return as_output(adjoint_of(lambda x: twin(x, *options), shape, gradients), gradients)


def _fake(images: Tensor, fixations: Tensor, distances: Tensor, *options: Any) -> Tensor:
    seeds = [option.shape for option in options if isinstance(option, Tensor)]
    return new_images(
        images, broadcast_shape(images, fixations.shape[:-1], distances.shape, *seeds)
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:3])
    ctx.options, ctx.others = inputs[3:7], [None] * (len(inputs) - 1)


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    return ops.rblur_adjoint(gradients, *ctx.saved_tensors, *ctx.options), *ctx.others


def _adjoint_backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    return ops.rblur(gradients, *ctx.saved_tensors, *ctx.options, 0.0, None), *ctx.others


register(
    "rblur",
    twin=twin,
    fake=_fake,
    backward=_backward,
    setup_context=_remember,
    own_dims=(3, 1, 0, 0),
)
register(
    "rblur_adjoint",
    twin=adjoint_twin,
    fake=_fake,
    backward=_adjoint_backward,
    setup_context=_remember,
    own_dims=(3, 1, 0),
)
