"""The `foveation_sigma` operator: a σ map from fixations and a profile along eccentricity."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from .images import as_output, nan_unless, new_images, pull_back
from .library import ops, register

_FAR = 2.0**20
_GUARD = 1e-8  # in square pixels; it keeps the distance's derivative finite at the fixation


def _interpolate(eccentricity: Tensor, knots: list[float], values: list[float]) -> Tensor:
    result = torch.full_like(eccentricity, values[0])
    for (near, first), (far, last) in itertools.pairwise(zip(knots, values, strict=True)):
        line = first + (eccentricity.clamp(max=far) - near) * ((last - first) / (far - near))
        result = torch.where(eccentricity >= near, line, result)
    return result


def _sigma(
    fixations: Tensor,
    scale: Tensor,
    pinhole: bool,
    knots: list[float],
    sigmas: list[float],
) -> Tensor:
    """With `fixations` as `[..., h, w, 2]`, each pixel may have its own."""
    (height, width), pixels_per_degree = scale.shape[-2:], scale[..., :1, :1]
    x, y = (
        torch.arange(size, device=scale.device).to(scale.dtype) + 0.5 for size in (width, height)
    )
    y = y[:, None]
    fixation_x, fixation_y = fixations.clamp(-_FAR, _FAR).unbind(-1)
    dx, dy = x - fixation_x, y - fixation_y
    squared = dx * dx + dy * dy + _GUARD
    if pinhole:
        focal = pixels_per_degree * math.degrees(1)
        px, py = (x - width / 2) / focal, (y - height / 2) / focal
        gx, gy = (fixation_x - width / 2) / focal, (fixation_y - height / 2) / focal
        cross = (squared + (dx * gy - dy * gx) ** 2).sqrt() / focal
        eccentricity = torch.atan2(cross, px * gx + py * gy + 1) * math.degrees(1)
    else:
        eccentricity = squared.sqrt() / pixels_per_degree

    count = len(sigmas) // len(knots)
    degrees, *others = (_interpolate(eccentricity, knots, sigmas[i::count]) for i in range(count))
    if others:
        up, left, down = others
        level, upright = torch.where(dx < 0, left, degrees), torch.where(dy < 0, up, down)
        share = dx * dx / squared
        variance = share * level**2 + (1 - share) * upright**2
        degrees = torch.where(variance > 0, variance.clamp(min=1e-30).sqrt(), 0)
    sigma = degrees * pixels_per_degree
    return sigma * (1 + px * px + py * py) ** 0.75 if pinhole else sigma


def twin(
    fixations: Tensor,
    strength: Tensor,
    scale: Tensor,
    pinhole: bool,
    knots: list[float],
    sigmas: list[float],
    slopes: bool,
) -> Tensor:
    def sigma(points: Tensor) -> Tensor:
        return _sigma(points, scale, pinhole, knots, sigmas)

    points = fixations[..., 0, :, None, None, :]
    maps = sigma(points).amin(-3, keepdim=True)
    if slopes:
        by_pixel = pull_back(sigma, points.expand(*maps.shape, 2), torch.ones_like(maps))
        maps = torch.cat([maps, *by_pixel.unbind(-1)], -3)
    valid = fixations.isfinite().flatten(-3).all(-1) & strength.isfinite()
    return as_output(nan_unless(valid, maps * strength[..., None, None, None]), fixations)


def _fake(fixations: Tensor, strength: Tensor, scale: Tensor, *options: Any) -> Tensor:
    batch = torch.broadcast_shapes(fixations.shape[:-3], strength.shape, scale.shape[:-3])
    return new_images(fixations, [*batch, 3 if options[-1] else 1, *scale.shape[-2:]])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    fixations, strength, scale, *ctx.options, ctx.slopes = inputs
    ctx.save_for_backward(fixations, strength, scale)


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.slopes:
        raise RuntimeError(
            "the gradient of Foveate's fixations cannot be differentiated again, except inside "
            "fovtransforms.core.use_twins()"
        )
    fixations, strength, scale = ctx.saved_tensors
    apart = fixations[..., 0, :, None, None, :].contiguous()
    terms = ops.foveation_sigma(
        apart, strength.new_ones(()), scale.unsqueeze(-4), *ctx.options, True
    )
    if fixations.shape[-2] > 1:
        # A pixel's gradient goes to the fixations that see it best.
        maps = terms[..., 0, :, :].detach()
        best = maps == maps.amin(-3, keepdim=True)
        gradients = gradients * best / best.sum(-3, keepdim=True)
    sums = (gradients.flatten(-2)[..., None, :] @ terms.flatten(-2).mT).squeeze(-2)
    to_fixations = sums[..., None, :, 1:] * strength[..., None, None, None]
    return to_fixations, sums[..., 0].sum(-1), *[None] * (len(ctx.options) + 2)


register(
    "foveation_sigma",
    twin=twin,
    fake=_fake,
    backward=_backward,
    setup_context=_remember,
    own_dims=(3, 0, 3),
)
