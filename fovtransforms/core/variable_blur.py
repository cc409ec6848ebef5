"""The `variable_blur` operator and its gradients. `cpp/common/blur_levels.h` has the method."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .images import (
    adjoint_of,
    as_output,
    broadcast_shape,
    count_colours,
    new_images,
    pull_back,
    to_float,
)
from .library import ops, register
from .resample import scattering

_FIRST_SIGMA = 0.6
_FINE_RADII = (0, 2, 2, 3, 3, 4, 5, 5, 6)
_FIRST_COARSE, _LAST_LEVEL = len(_FINE_RADII), 61


def _level_sigma(level: int) -> float:
    return _FIRST_SIGMA * 2 ** ((level - 1) / 4)


class _Grid(NamedTuple):
    """A level's samples along one axis, from the first pixel to the last."""

    size: int
    intervals: int
    step: float
    variance: float


def _grid(level: int, pixels: int) -> _Grid:
    span = max(pixels - 1, 1)
    if level < _FIRST_COARSE:
        return _Grid(pixels, span, 1.0, 0.0)
    sigma = _level_sigma(level)
    intervals = max(math.ceil(span / (0.75 * sigma) - 1e-6), 3)
    step = span / intervals
    return _Grid(intervals + 1, intervals, step, sigma**2 - step**2 / 3)


def _filter(
    planes: Tensor,
    source: _Grid,
    target: _Grid,
    window: int,
    kernel: Callable[[np.ndarray], np.ndarray],
) -> Tensor:
    """Filter the columns, with reflection, and transpose. Plain sums keep TF32 out of it."""
    centres = np.arange(target.size) * source.intervals
    firsts = -((window * target.intervals - 2 * centres) // (2 * target.intervals))
    samples = firsts + np.arange(window)[:, None]
    weights = kernel(abs(samples - centres / target.intervals))
    period = max(2 * (source.size - 1), 1)
    reflected = np.minimum(samples % period, -samples % period)
    taps = planes.index_select(-2, torch.tensor(reflected.ravel(), device=planes.device))
    shares = planes.new_tensor((weights / weights.sum(0))[..., None])
    return (taps.unflatten(-2, samples.shape) * shares).sum(-3).mT


def _make(planes: Tensor, level: int, source_level: int, pixels: int) -> Tensor:
    source, target = _grid(source_level, pixels), _grid(level, pixels)
    if level < _FIRST_COARSE:
        deviation, window = _level_sigma(level), 2 * _FINE_RADII[level] + 1
    else:
        deviation = math.sqrt(target.variance - source.variance) / source.step
        deviation = min(deviation, 1.5 * source.intervals)
        window = math.ceil(6.64 * deviation)
    return _filter(planes, source, target, window, lambda d: np.exp(-0.5 * (d / deviation) ** 2))


def _expand(planes: Tensor, level: int, pixels: int) -> Tensor:
    def spline(distances: np.ndarray) -> np.ndarray:
        return (2 - distances).clip(0) ** 3 - 4 * (1 - distances).clip(0) ** 3

    return _filter(planes, _grid(level, pixels), _grid(0, pixels), 4, spline)


def _levels(images: Tensor, top: int) -> Iterator[Tensor]:
    """Levels 1 to `top`, at full size."""
    height, width = map(int, images.shape[-2:])
    source, source_level = images, 0
    for level in range(1, top + 1):
        plane = _make(_make(source, level, source_level, height), level, source_level, width)
        if level >= _FIRST_COARSE:
            if level % 2:
                source, source_level = plane, level
            plane = _expand(_expand(plane, level, height), level, width)
        yield plane


def _top_level(side: int) -> int:
    """The first level in which the image is flat."""
    ends = range(_FIRST_COARSE, _LAST_LEVEL, 2)
    return next((level for level in ends if _level_sigma(level) >= 1.25 * side), _LAST_LEVEL)


def _blur(colours: Tensor, sigma: Tensor) -> Tensor:
    top = _top_level(max(map(int, colours.shape[-2:])))
    limit = _level_sigma(top) * (1 - 1e-6)
    ratio = (sigma.nan_to_num().clamp(-limit, limit) / _FIRST_SIGMA) ** 2
    position = torch.where(ratio < 1, ratio, 1 + 2 * ratio.clamp(min=1).log2())
    result = torch.where(ratio < 1, (1 - ratio) * colours, 0)
    for level, plane in enumerate(_levels(colours, top), 1):
        reach, bend = (2, -0.5) if level % 2 else (1, 1.0)
        distance = torch.where(position < level, level - position, position - level)
        weight = (1 - distance) * (1 + bend * distance)
        if level == 1:
            weight = torch.where(ratio < 1, ratio, weight)
        counts = (position >= level - reach) & (position < level + reach) & (position > 0)
        result = result + torch.where(counts, weight * plane, 0)
    return result * torch.where(sigma.isnan(), sigma, 1)  # a product spoils the gradients too


def twin(images: Tensor, sigma: Tensor) -> Tensor:
    """Make every level at full size, and mix them by pixel."""
    values = to_float(images).expand(broadcast_shape(images, sigma.shape[:-3]))
    if 0 in images.shape[-2:]:
        return as_output(values * sigma, images)
    colours, alpha = values.tensor_split([count_colours(images)], -3)
    return as_output(torch.cat([_blur(colours, sigma.to(values.dtype)), alpha], -3), images)


def _adjoint_twin(gradients: Tensor, sigma: Tensor) -> Tensor:
    shape = broadcast_shape(gradients, sigma.shape[:-3])
    return as_output(adjoint_of(lambda x: twin(x, sigma.clone()), shape, gradients), gradients)


def _twin_with_slopes(images: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
    _, slopes = _fake_with_slopes(images, sigma)
    if slopes.numel() > 0:
        colours = to_float(images)[..., : slopes.size(-3), :, :]
        by_value, ones = sigma.to(slopes.dtype).expand_as(slopes), slopes.new_ones(())
        slopes.copy_(pull_back(lambda s: _blur(colours.clone(), s), by_value, ones))
    return twin(images, sigma), slopes


def _fake(images: Tensor, sigma: Tensor) -> Tensor:
    return new_images(images, broadcast_shape(images, sigma.shape[:-3]))


def _fake_with_slopes(images: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
    blurred = _fake(images, sigma)
    shape = [*blurred.shape[:-3], count_colours(images), *blurred.shape[-2:]]
    return blurred, new_images(images, shape, as_float=True)


def _to_images(gradients: Tensor, sigma: Tensor) -> Tensor:
    return scattering("variable_blur_adjoint", gradients)(gradients, sigma)


def _to_sigma(gradients: Tensor, slopes: Tensor) -> Tensor:
    """The sum of their product over the colours, with no temporary as large as they are."""
    pairs = zip(gradients.split(1, -3), slopes.split(1, -3), strict=False)  # Alpha has no slope.
    total = torch.mul(*next(pairs))
    for pair in pairs:
        total = total.addcmul(*pair)
    return total


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    # The first tensor, images or gradients, is needed only for sigma's gradient.
    values, sigma = inputs
    ctx.save_for_backward(values if sigma.requires_grad else None, sigma)


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
    images, sigma = ctx.saved_tensors
    to_images = to_sigma = None
    if ctx.needs_input_grad[0]:
        to_images = _to_images(gradients, sigma)
    if ctx.needs_input_grad[1]:
        to_sigma = _to_sigma(gradients, ops.variable_blur_with_slopes(images, sigma)[1])
    return to_images, to_sigma


def _adjoint_backward(ctx: Any, images: Tensor) -> tuple[Tensor | None, Tensor | None]:
    gradients, sigma = ctx.saved_tensors
    if not ctx.needs_input_grad[1]:
        return ops.variable_blur(images, sigma), None
    to_gradients, slopes = ops.variable_blur_with_slopes(images, sigma)
    return to_gradients, _to_sigma(gradients, slopes)


def _remember_slopes(
    ctx: Any, inputs: tuple[Tensor, Tensor], output: tuple[Tensor, Tensor]
) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(inputs[1], output[1])


def _backward_with_slopes(
    ctx: Any, gradients: Tensor, to_slopes: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    if to_slopes is not None:
        raise RuntimeError(
            "the gradient of a blur's sigma cannot be differentiated again, except inside "
            "fovtransforms.core.use_twins()"
        )
    sigma, slopes = ctx.saved_tensors
    return (
        _to_images(gradients, sigma) if ctx.needs_input_grad[0] else None,
        _to_sigma(gradients, slopes) if ctx.needs_input_grad[1] else None,
    )


register(
    "variable_blur",
    twin=twin,
    fake=_fake,
    backward=_backward,
    setup_context=_remember,
    own_dims=(3, 3),
)
register(
    "variable_blur_adjoint",
    twin=_adjoint_twin,
    fake=_fake,
    backward=_adjoint_backward,
    setup_context=_remember,
    own_dims=(3, 3),
)
register(
    "variable_blur_with_slopes",
    twin=_twin_with_slopes,
    fake=_fake_with_slopes,
    backward=_backward_with_slopes,
    setup_context=_remember_slopes,
    own_dims=(3, 3),
)
