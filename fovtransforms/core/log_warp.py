"""The `log_warp` operator, for log-polar and cortical views, and its gradients.

`cpp/common/mipmap.h` and `log_warp.h` give the reasons for the constants.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .images import (
    as_output,
    broadcast_shape,
    float_dtype,
    nan_unless,
    new_images,
    to_float,
)
from .log_geometry import LogGeometry, pixel_centres
from .resample import interpolate, number_images, read
from .warp_gradients import adjoint_from, register_warp, slopes_from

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


def _read_corners(images: Tensor, y: Tensor, x: Tensor, steps: Tensor) -> Tensor:
    """The mean of the corners of a square around each point, which cancels the finest checks."""
    spread = (steps - math.sqrt(0.5)).clamp(0.0, 0.5)  # ONNX fails on bounds of two types
    rows = torch.cat([y - spread, y - spread, y + spread, y + spread], -2)
    columns = torch.cat([x - spread, x + spread, x - spread, x + spread], -2)
    corners = interpolate(images, number_images(images), rows, columns)
    return torch.stack(corners.split(y.shape[-2], -2)).mean(0)


def _read_mipmap(images: Tensor, sources: Tensor, steps: Tensor, widest_step: float) -> Tensor:
    """Blend the two levels around each source's area. A level's weight is a triangle in area."""
    top = min(math.ceil(math.log(max(_area(widest_step), 4), 4)), _TOP_LEVEL)
    areas, index = _area(steps).clamp(1, 4**top), number_images(images)
    level, terms = to_float(images), []
    for number in range(top + 1):
        (x, y), ratio = ((sources - 1) / 2**number + 0.5).unbind(-1), areas / 4**number
        if number == 0:
            values = _read_corners(level, y, x, steps)
        else:
            level = _halve_rows(_halve_rows(level).transpose(-1, -2)).transpose(-1, -2)
            values = interpolate(level, index, y, x)
        terms.append(torch.minimum(4 * ratio - 1, 4 - ratio).clamp(min=0) / 3 * values)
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

    return adjoint_from(warp, gradients, images, fixations)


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
    return slopes_from(
        lambda f: _warp(images, f, geometry, False, antialias), gradients, images, fixations
    )


def _slope_options(
    polar: bool, radius: float | None, fovea: float | None, nearest: bool, antialias: bool
) -> tuple[Any, ...] | None:
    return None if nearest else (polar, radius, fovea, antialias)


register_warp(
    "log_warp",
    twins=(twin, _adjoint_twin, _slopes_twin),
    fake=_fake,
    takes_size=True,
    slope_options=_slope_options,
)
