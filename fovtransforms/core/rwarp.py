"""The `rwarp` operator and its gradients."""

from typing import Any

import torch
from torch import Tensor

from .images import (
    as_output,
    broadcast_shape,
    float_dtype,
    nan_unless,
    new_images,
)
from .library import ops
from .resample import interpolate, number_images, read
from .twins import constants
from .warp_gradients import adjoint_from, register_warp, slopes_from


def slip(sampling: str) -> int:
    """The published code pads the image by two pixels, and forgets to when it reads."""
    return 2 if sampling == "published" else 0


def _coefficients(input_side: int, output_side: int) -> tuple[float, float]:
    if torch.jit.is_scripting():
        return torch.ops.fovtransforms.warp_coefficients(input_side, output_side)
    a, b = constants(ops.warp_coefficients, int(input_side), int(output_side))
    return a, b


def warp_geometry(
    fixations: Tensor, height: int, width: int, sampling: str
) -> tuple[Tensor, Tensor, float, float]:
    """The warp's centre in the output and in the input, as (x, y) pixel indices, and its a and b.

    The output pixel at offset d from its centre reads the input at offset (a·|d| + b)·d.
    """
    fixations, side = fixations.clamp(-(1 << 20), 1 << 20), max(height, width)
    if sampling != "published":
        a, b = _coefficients(side, side)
        return fixations - 0.5, fixations - 0.5, a, b
    a, b = _coefficients(min(height, width), side)
    middle = torch.stack([fixations.new_full([], size / 2) for size in (width, height)])
    gaze = (fixations.floor() - middle).trunc()
    return gaze + (side - 1) / 2, gaze + middle, a, b


def _warp(images: Tensor, fixations: Tensor, sampling: str) -> Tensor:
    """With `fixations` as `[..., h, w, 2]`, each output pixel may have its own."""
    height, width = map(int, images.shape[-2:])
    output_centre, input_centre, a, b = warp_geometry(fixations, height, width, sampling)
    if sampling == "published":
        height = width = max(height, width)
    y, x = (torch.arange(size, device=images.device) for size in (height, width))
    offsets = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1) - output_centre
    sources = input_centre + (a * offsets.norm(dim=-1, keepdim=True) + b) * offsets
    if sampling != "bilinear":
        sources = sources.round() - slip(sampling)
    sample = interpolate if sampling == "bilinear" else read
    return sample(images, number_images(images), sources[..., 1], sources[..., 0])


def twin(images: Tensor, fixations: Tensor, sampling: str) -> Tensor:
    warped = _warp(images, fixations[..., None, None, :].to(float_dtype(images)), sampling)
    return as_output(nan_unless(fixations.isfinite().all(-1), warped), images)


def _fake(images: Tensor, fixations: Tensor, sampling: str) -> Tensor:
    shape: list[Any] = broadcast_shape(images, fixations.shape[:-1])
    if sampling == "published":
        shape[-2] = shape[-1] = torch.sym_max(*shape[-2:])
    return new_images(images, shape)


def _adjoint_twin(gradients: Tensor, images: Tensor, fixations: Tensor, sampling: str) -> Tensor:
    return adjoint_from(lambda x: twin(x, fixations, sampling), gradients, images, fixations)


def _slopes_twin(gradients: Tensor, images: Tensor, fixations: Tensor) -> Tensor:
    return slopes_from(lambda f: _warp(images, f, "bilinear"), gradients, images, fixations)


register_warp(
    "rwarp",
    twins=(twin, _adjoint_twin, _slopes_twin),
    fake=_fake,
    takes_size=False,
    slope_options=lambda sampling: () if sampling == "bilinear" else None,
)
