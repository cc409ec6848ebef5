"""The `rblur` operator and its adjoint."""

import math
from typing import Any

import torch
from torch import Tensor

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


def gaussian_blur(planes: Tensor, sigma: float, radius: int) -> Tensor:
    """One Gaussian over reflect padding. Plain sums keep TF32 and autocast out of it."""
    taps = [math.exp(-0.5 * (k / sigma) ** 2) for k in range(-radius, radius + 1)]
    total = sum(taps)
    for dim in (-2, -1):
        size = planes.shape[dim]
        period = max(2 * (size - 1), 1)
        phases = torch.arange(-radius, size + radius, device=planes.device) % period
        padded = planes.index_select(dim, torch.minimum(phases, period - phases))
        planes = torch.zeros_like(planes)
        for start, tap in enumerate(taps):
            planes = planes.add(padded.narrow(dim, start, size), alpha=tap / total)
    return planes


def _pathway(planes: Tensor, table: Tensor, rings: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """Each pixel's acuity, and its value under the blur of its ring."""
    blurred = torch.zeros_like(planes)
    for ring in rings.unique().tolist():
        sigma = float(table[ring, 2])
        blurred = torch.where(rings == ring, gaussian_blur(planes, sigma, radius), blurred)
    return table[:, 1].to(planes)[rings], blurred


def _whole_distances(size: int, fixations: Tensor) -> Tensor:
    """floor(|pixel centre - fixation|), in a form that float32 cannot round up."""
    pixels = torch.arange(size, device=fixations.device)
    index = (fixations[..., None].nan_to_num() - 0.5).clamp(-(2**20), 2**20)
    return torch.maximum(pixels - index.ceil(), index.floor() - pixels).long()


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
    """R-Blur by its definition: blur the whole image once for each ring, and pick by pixel."""
    values = to_float(images) if seeds is None else noise.twin(to_float(images), noise_std, seeds)
    values = values.expand(broadcast_shape(values, fixations.shape[:-1], viewing_distances.shape))
    if values.numel() == 0:
        return as_output(values, images)
    height, width = images.shape[-2:]
    field = max(height, width) if visual_field is None else visual_field
    *rings, _ = ops.acuity_tables(field, beta, True)
    *tables, radius = ops.acuity_tables(field, beta, quantize)
    edges = [table[:, 0].long().to(images.device) for table in rings]

    if viewing_distances.is_floating_point():
        choices = max(min(map(len, rings)) - 1, 1)
        viewing_distances = (viewing_distances * choices).long().clamp(0, choices - 1)
    valid = fixations.isfinite().all(-1) & (viewing_distances >= 0)
    shift = viewing_distances.clamp(min=0)[..., None, None, None]
    far = torch.maximum(
        _whole_distances(height, fixations[..., 1])[..., None, :, None],
        _whole_distances(width, fixations[..., 0])[..., None, None, :],
    ).contiguous()
    if quantize:
        levels = [(torch.bucketize(far, e[:-1], right=True) - shift).clamp(min=0) for e in edges]
    else:
        offset = edges[0][shift.clamp(max=len(edges[0]) - 1)] - edges[0][0]
        levels = [(far - offset).clamp(0, field - 1)] * 2

    colours, alpha = values.tensor_split([count_colours(images)], -3)
    c, result = _pathway(colours, tables[0], levels[0], radius)
    if desaturate:
        g, grey = _pathway(colours.mean(-3, keepdim=True), tables[1], levels[1], radius)
        result = (c * result + g * grey) / (c + g)
    result = result * nan_unless(valid, result.new_ones(()))  # a product spoils the gradient too
    return as_output(torch.cat([result, alpha], -3), images)


def adjoint_twin(gradients: Tensor, fixations: Tensor, distances: Tensor, *options: Any) -> Tensor:
    shape = broadcast_shape(gradients, fixations.shape[:-1], distances.shape)
    result = adjoint_of(lambda x: twin(x, fixations, distances, *options), shape, gradients)
    return as_output(result, gradients)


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


register("rblur", twin=twin, fake=_fake, backward=_backward, setup_context=_remember)
register(
    "rblur_adjoint",
    twin=adjoint_twin,
    fake=_fake,
    backward=_adjoint_backward,
    setup_context=_remember,
)
