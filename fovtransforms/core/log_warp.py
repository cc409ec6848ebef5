"""The `log_warp` operator, for log-polar and cortical views, and its gradients.

`cpp/common/mipmap.h` and `log_warp.h` give the reasons for the constants.
"""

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
    pull_back,
    to_float,
)
from .library import ops, register
from .log_geometry import LogGeometry, pixel_centres
from .resample import interpolate, number_images, read, scattering, stand_in

_TOP_LEVEL = 15
_FAR_OFF = 1e30  # as black as any farther fixation, and safe from overflow


def _halve_rows(images: Tensor) -> Tensor:
    """Filter along x with (1, 3, 3, 1) / 8 over zeros, and keep every other pixel reached."""
    span = (images.shape[-1] + 3) // 2 * 2 - 1
    padded = torch.nn.functional.pad(images, [2, 3])
    a, b, c, d = (padded[..., tap : tap + span : 2] for tap in range(4))
    return (a + d + 3 * (b + c)) / 8


def _area(step: Any) -> Any:
    return 0.4 + 0.6 * step * step


def _read_mipmap(images: Tensor, sources: Tensor, steps: Tensor, widest_step: float) -> Tensor:
    """Blend the two levels around each source's area. A level's weight is a triangle in area."""
    top = min(math.ceil(math.log(max(_area(widest_step), 1), 4)), _TOP_LEVEL)
    areas, index = _area(steps).clamp(1, 4**top), number_images(images)
    level, terms = to_float(images), []
    for number in range(top + 1):
        if number > 0:
            level = _halve_rows(_halve_rows(level).transpose(-1, -2)).transpose(-1, -2)
        places, ratio = (sources - 1) / 2**number + 0.5, areas / 4**number
        weights = torch.minimum(4 * ratio - 1, 4 - ratio).clamp(min=0) / 3
        terms.append(weights * interpolate(level, index, places[..., 1], places[..., 0]))
    return sum(terms[1:], terms[0])


def _warp(
    images: Tensor, fixations: Tensor, geometry: LogGeometry, nearest: bool, antialias: bool
) -> Tensor:
    """With `fixations` as `[..., h, w, 2]`, each output pixel may have its own."""
    offsets = geometry.to_offsets(pixel_centres(geometry.height, geometry.width, fixations))
    sources = fixations.clamp(-_FAR_OFF, _FAR_OFF) + offsets
    if antialias and not nearest:
        return _read_mipmap(images, sources, geometry.steps(offsets), geometry.widest_step)
    places = (sources - 0.5).round() if nearest else sources - 0.5
    sample = read if nearest else interpolate
    return sample(images, number_images(images), places[..., 1], places[..., 0])


def _size_of(images: Tensor) -> tuple[int, int]:
    return int(images.shape[-2]), int(images.shape[-1])


def twin(
    images: Tensor,
    fixations: Tensor,
    height: int,
    width: int,
    polar: bool,
    radius: float | None,
    fovea: float | None,
    nearest: bool,
    antialias: bool,
) -> Tensor:
    geometry = LogGeometry.of(_size_of(images), height, width, polar, radius, fovea)
    centres = fixations[..., None, None, :].to(float_dtype(images))
    warped = _warp(images, centres, geometry, nearest, antialias)
    return as_output(nan_unless(fixations.isfinite().all(-1), warped), images)


def _fake(images: Tensor, fixations: Tensor, height: int, width: int, *options: Any) -> Tensor:
    return new_images(images, [*broadcast_shape(images, fixations.shape[:-1])[:-2], height, width])


def _adjoint_fake(gradients: Tensor, images: Tensor, fixations: Tensor, *options: Any) -> Tensor:
    batch = broadcast_shape(gradients, fixations.shape[:-1])[:-3]
    return new_images(gradients, [*batch, *images.shape[-3:]], as_float=True)


def _adjoint_twin(
    gradients: Tensor,
    images: Tensor,
    fixations: Tensor,
    polar: bool,
    radius: float | None,
    fovea: float | None,
    nearest: bool,
    antialias: bool,
) -> Tensor:
    def warp(values: Tensor) -> Tensor:
        size = _size_of(gradients)
        return twin(values, fixations, *size, polar, radius, fovea, nearest, antialias)

    result = _adjoint_fake(gradients, images, fixations)
    return result.copy_(adjoint_of(warp, result.shape, gradients))


def _slopes_fake(gradients: Tensor, images: Tensor, fixations: Tensor, *options: Any) -> Tensor:
    batch = broadcast_shape(gradients, images.shape[:-3], fixations.shape[:-1])[:-3]
    return new_images(gradients, [*batch, 2, *gradients.shape[-2:]], as_float=True)


def _slopes_twin(
    gradients: Tensor,
    images: Tensor,
    fixations: Tensor,
    polar: bool,
    radius: float | None,
    fovea: float | None,
    antialias: bool,
) -> Tensor:
    geometry = LogGeometry.of(_size_of(images), *_size_of(gradients), polar, radius, fovea)
    terms = _slopes_fake(gradients, images, fixations)
    by_pixel = fixations[..., None, None].to(terms).expand_as(terms).movedim(-3, -1)
    slopes = pull_back(lambda f: _warp(images, f, geometry, False, antialias), by_pixel, gradients)
    return terms.copy_(nan_unless(fixations.isfinite().all(-1), slopes.movedim(-1, -3)))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    # The first tensor, images or gradients, is needed only for the fixation's gradient.
    values, *_, ctx.polar, ctx.radius, ctx.fovea, ctx.nearest, ctx.antialias = inputs
    fixations = inputs[2] if isinstance(inputs[2], Tensor) else inputs[1]
    learned = fixations.requires_grad and not ctx.nearest
    ctx.save_for_backward(values if learned else None, fixations)
    ctx.shape, ctx.options = values.shape, inputs[-5:]


def _fixation_gradient(ctx: Any, gradients: Tensor, images: Tensor, fixations: Tensor) -> Tensor:
    options = ctx.polar, ctx.radius, ctx.fovea, ctx.antialias
    terms = ops.log_warp_slopes(gradients.to(images.dtype), images, fixations, *options)
    return terms.sum((-2, -1))


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    images, fixations = ctx.saved_tensors
    to_images = to_fixations = None
    if ctx.needs_input_grad[0]:
        adjoint = scattering("log_warp_adjoint", gradients)
        to_images = adjoint(gradients, stand_in(ctx.shape, gradients), fixations, *ctx.options)
    if images is not None:
        to_fixations = _fixation_gradient(ctx, gradients, images, fixations)
    return to_images, to_fixations, *[None] * 7


def _adjoint_backward(ctx: Any, images: Tensor) -> tuple[Tensor | None, ...]:
    gradients, fixations = ctx.saved_tensors
    to_gradients = ops.log_warp(images, fixations, *ctx.shape[-2:], *ctx.options)
    to_fixations = None
    if gradients is not None:
        to_fixations = _fixation_gradient(ctx, gradients, images, fixations)
    return to_gradients, None, to_fixations, *[None] * 5


def _refuse(ctx: Any, gradients: Tensor) -> None:
    raise RuntimeError("the gradient of a warp's fixations cannot be differentiated again")


register(
    "log_warp", twin=twin, fake=_fake, backward=_backward, setup_context=_remember, own_dims=(3, 1)
)
register(
    "log_warp_adjoint",
    twin=_adjoint_twin,
    fake=_adjoint_fake,
    backward=_adjoint_backward,
    setup_context=_remember,
    own_dims=(3, 3, 1),
)
register(
    "log_warp_slopes", twin=_slopes_twin, fake=_slopes_fake, backward=_refuse, own_dims=(3, 3, 1)
)
