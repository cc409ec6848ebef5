"""The `affine_views` operator, and with a flag its adjoint."""

from typing import Any

import torch
from torch import Tensor

from .images import adjoint_of, as_output, new_images
from .library import register
from .resample import number_images, read, scattering

_SHIFT_SIDE = 224  # of the image in whose pixels the shifts of affine views are given


def twin(images: Tensor, maps: list[float], adjoint: bool) -> Tensor:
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


def _fake(images: Tensor, maps: list[float], adjoint: bool) -> Tensor:
    return new_images(images, images.shape, as_float=adjoint)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.maps, ctx.adjoint = inputs


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
    return scattering("affine_views", gradients)(gradients, ctx.maps, not ctx.adjoint), None, None


register(
    "affine_views",
    twin=twin,
    fake=_fake,
    backward=_backward,
    setup_context=_remember,
    own_dims=(4,),
)
