"""The `rwarp` operator and its gradients."""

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
)
from .library import ops, register
from .resample import interpolate, number_images, read, scattering, stand_in
from .twins import constants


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
    shape = broadcast_shape(images, fixations.shape[:-1])
    if sampling == "published":
        shape[-2] = shape[-1] = torch.sym_max(*shape[-2:])
    return new_images(images, shape)


def _adjoint_fake(gradients: Tensor, images: Tensor, fixations: Tensor, sampling: str) -> Tensor:
    batch = broadcast_shape(gradients, fixations.shape[:-1])[:-3]
    return new_images(gradients, [*batch, *images.shape[-3:]], as_float=True)


def _adjoint_twin(gradients: Tensor, images: Tensor, fixations: Tensor, sampling: str) -> Tensor:
    result = _adjoint_fake(gradients, images, fixations, sampling)
    return result.copy_(adjoint_of(lambda x: twin(x, fixations, sampling), result.shape, gradients))


def _slopes_fake(gradients: Tensor, images: Tensor, fixations: Tensor) -> Tensor:
    batch = broadcast_shape(gradients, images.shape[:-3], fixations.shape[:-1])[:-3]
    return new_images(gradients, [*batch, 2, *images.shape[-2:]], as_float=True)


def _slopes_twin(gradients: Tensor, images: Tensor, fixations: Tensor) -> Tensor:
    terms = _slopes_fake(gradients, images, fixations)
    by_pixel = fixations[..., None, None].to(terms).expand_as(terms).movedim(-3, -1)
    slopes = pull_back(lambda f: _warp(images, f, "bilinear"), by_pixel, gradients)
    return terms.copy_(nan_unless(fixations.isfinite().all(-1), slopes.movedim(-1, -3)))


def _fixation_gradient(gradients: Tensor, images: Tensor, fixations: Tensor) -> Tensor:
    return ops.rwarp_slopes(gradients.to(images.dtype), images, fixations).sum((-2, -1))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    # The first tensor, images or gradients, is needed only for the fixation's gradient.
    values, fixations, ctx.sampling = inputs[0], inputs[-2], inputs[-1]
    learned = fixations.requires_grad and ctx.sampling == "bilinear"
    ctx.save_for_backward(values if learned else None, fixations)
    ctx.shape = values.shape


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    images, fixations = ctx.saved_tensors
    to_images = None
    if ctx.needs_input_grad[0]:
        adjoint = scattering("rwarp_adjoint", gradients)
        to_images = adjoint(gradients, stand_in(ctx.shape, gradients), fixations, ctx.sampling)
    to_fixations = None if images is None else _fixation_gradient(gradients, images, fixations)
    return to_images, to_fixations, None


def _adjoint_backward(ctx: Any, images: Tensor) -> tuple[Tensor | None, ...]:
    gradients, fixations = ctx.saved_tensors
    to_fixations = None if gradients is None else _fixation_gradient(gradients, images, fixations)
    return ops.rwarp(images, fixations, ctx.sampling), None, to_fixations, None


def _refuse(ctx: Any, gradients: Tensor) -> None:
    raise RuntimeError("the gradient of R-Warp's fixations cannot be differentiated again")


register(
    "rwarp", twin=twin, fake=_fake, backward=_backward, setup_context=_remember, own_dims=(3, 1)
)
register(
    "rwarp_adjoint",
    twin=_adjoint_twin,
    fake=_adjoint_fake,
    backward=_adjoint_backward,
    setup_context=_remember,
    own_dims=(3, 3, 1),
)
register("rwarp_slopes", twin=_slopes_twin, fake=_slopes_fake, backward=_refuse, own_dims=(3, 3, 1))
