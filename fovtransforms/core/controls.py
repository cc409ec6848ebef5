"""The operators of the control transforms: `grey`, `uniform_blur` and `affine_views`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .images import adjoint_of, as_output, count_colours, new_images, to_float
from .library import ops, register
from .line_blur import gaussian_blur
from .resample import number_images, read, scattering

_SHIFT_SIDE = 224  # of the image in whose pixels the shifts of affine views are given


def _on_colours(change: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    colours, alpha = to_float(images).tensor_split([count_colours(images)], -3)
    return torch.cat([change(colours), alpha], -3)


def grey_twin(images: Tensor) -> Tensor:
    return as_output(_on_colours(lambda x: x.mean(-3, keepdim=True).expand_as(x), images), images)


def uniform_blur_twin(images: Tensor, sigma: float, radius: int, adjoint: bool) -> Tensor:
    def blur(values: Tensor) -> Tensor:
        return _on_colours(lambda colours: gaussian_blur(colours, sigma, radius), values)

    return as_output(adjoint_of(blur, images.shape, images) if adjoint else blur(images), images)


def affine_views_twin(images: Tensor, maps: list[float], adjoint: bool) -> Tensor:
    height, width = images.shape[-2:]
    numbers = torch.tensor(maps, dtype=torch.float32, device=images.device).view(-1, 6, 1, 1)
    xx, xy, yx, yy, right, down = numbers.unbind(1)
    centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
    dx = (
        torch.arange(width, device=images.device) - centre_x - (width * right / _SHIFT_SIDE).round()
    )
    dy = torch.arange(height, device=images.device)[:, None] - centre_y
    dy = dy - (height * down / _SHIFT_SIDE).round()
    x, y = (xx * dx + xy * dy + centre_x).round(), (yx * dx + yy * dy + centre_y).round()

    def views(values: Tensor) -> Tensor:
        return read(values, number_images(values), y, x)

    result = adjoint_of(views, images.shape, images) if adjoint else views(images)
    return as_output(result, images, as_float=adjoint)


def _fake(images: Tensor, *options: Any) -> Tensor:
    return new_images(images, images.shape)


def _affine_views_fake(images: Tensor, maps: list[float], adjoint: bool) -> Tensor:
    return new_images(images, images.shape, as_float=adjoint)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, *ctx.options, ctx.adjoint = inputs


def _uniform_blur_backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    return ops.uniform_blur(gradients, *ctx.options, not ctx.adjoint), None, None, None


def _affine_views_backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    transposed = scattering("affine_views", gradients)
    return transposed(gradients, *ctx.options, not ctx.adjoint), None, None


# The mean is symmetric, and so its own adjoint.
register(
    "grey",
    twin=grey_twin,
    fake=_fake,
    backward=lambda ctx, gradients: ops.grey(gradients),
    own_dims=(3,),
)
register(
    "uniform_blur",
    twin=uniform_blur_twin,
    fake=_fake,
    backward=_uniform_blur_backward,
    setup_context=_remember,
    own_dims=(3,),
)
register(
    "affine_views",
    twin=affine_views_twin,
    fake=_affine_views_fake,
    backward=_affine_views_backward,
    setup_context=_remember,
)
