"""The operators of the control transforms: `grey` and `uniform_blur`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .images import adjoint_of, as_output, count_colours, new_images, to_float
from .library import ops, register
from .line_blur import gaussian_blur


def _on_colours(change: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    colours, alpha = to_float(images).tensor_split([count_colours(images)], -3)
    return torch.cat([change(colours), alpha], -3)


def grey_twin(images: Tensor) -> Tensor:
    return as_output(_on_colours(lambda x: x.mean(-3, keepdim=True).expand_as(x), images), images)


def uniform_blur_twin(images: Tensor, sigma: float, radius: int, adjoint: bool) -> Tensor:
    def blur(values: Tensor) -> Tensor:
        return _on_colours(lambda colours: gaussian_blur(colours, sigma, radius), values)

    return as_output(adjoint_of(blur, images.shape, images) if adjoint else blur(images), images)


def _fake(images: Tensor, *options: Any) -> Tensor:
    return new_images(images, images.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, *ctx.options, ctx.adjoint = inputs


def _uniform_blur_backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    return ops.uniform_blur(gradients, *ctx.options, not ctx.adjoint), None, None, None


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
