"""The gradients of a warp around a fixation, from its adjoint and its slopes.

    name(images, fixations, [height, width,] *options)
    name_adjoint(gradients, images, fixations, *options)
    name_slopes(gradients, images, fixations, *slope_options)

The slopes are each output pixel's term of the fixation's gradient, as `[..., 2, h, w]`.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .images import adjoint_of, broadcast_shape, nan_unless, new_images, pull_back
from .library import ops, register
from .resample import scattering, stand_in

Twin = Callable[..., Tensor]
Gradients = tuple[Tensor | None, ...]


def adjoint_from(
    warp: Callable[[Tensor], Tensor], gradients: Tensor, images: Tensor, fixations: Tensor
) -> Tensor:
    """The adjoint's twin, from `warp(images)`."""
    result = _adjoint_fake(gradients, images, fixations)
    return result.copy_(adjoint_of(warp, result.shape, gradients))


def slopes_from(
    warp: Callable[[Tensor], Tensor], gradients: Tensor, images: Tensor, fixations: Tensor
) -> Tensor:
    """The slopes' twin, from `warp(fixations)`, with one for each pixel: `[..., h, w, 2]`."""
    terms = _slopes_fake(gradients, images, fixations)
    by_pixel = fixations[..., None, None].to(terms).expand_as(terms).movedim(-3, -1)
    slopes = pull_back(warp, by_pixel, gradients)
    return terms.copy_(nan_unless(fixations.isfinite().all(-1), slopes.movedim(-1, -3)))


def _adjoint_fake(gradients: Tensor, images: Tensor, fixations: Tensor, *options: Any) -> Tensor:
    batch = broadcast_shape(gradients, fixations.shape[:-1])[:-3]
    return new_images(gradients, [*batch, *images.shape[-3:]], as_float=True)


def _slopes_fake(gradients: Tensor, images: Tensor, fixations: Tensor, *options: Any) -> Tensor:
    batch = broadcast_shape(gradients, images.shape[:-3], fixations.shape[:-1])[:-3]
    return new_images(gradients, [*batch, 2, *gradients.shape[-2:]], as_float=True)


def _refuse(ctx: Any, gradients: Tensor) -> None:
    raise RuntimeError("the gradient of a warp's fixations cannot be differentiated again")


def register_warp(
    name: str,
    *,
    twins: tuple[Twin, Twin, Twin],
    fake: Callable[..., Tensor],
    takes_size: bool,
    slope_options: Callable[..., tuple[Any, ...] | None],
) -> None:
    """Register the three operators, whose `twins` come in the order above.

    `slope_options(*options)` is None where the fixation has no gradient.
    """
    sizes = 2 if takes_size else 0

    def remember(ctx: Any, values: Tensor, fixations: Tensor, options: tuple[Any, ...]) -> None:
        # The values, images or gradients, are needed only for the fixation's gradient.
        learned = fixations.requires_grad and slope_options(*options) is not None
        ctx.save_for_backward(values if learned else None, fixations)
        ctx.shape, ctx.options = values.shape, options

    def to_fixations(ctx: Any, gradients: Tensor, images: Tensor, fixations: Tensor) -> Tensor:
        slopes, options = getattr(ops, f"{name}_slopes"), slope_options(*ctx.options)
        return slopes(gradients.to(images.dtype), images, fixations, *options or ()).sum((-2, -1))

    def backward(ctx: Any, gradients: Tensor) -> Gradients:
        images, fixations = ctx.saved_tensors
        to_images = None
        if ctx.needs_input_grad[0]:
            adjoint = scattering(f"{name}_adjoint", gradients)
            to_images = adjoint(gradients, stand_in(ctx.shape, gradients), fixations, *ctx.options)
        moved = None if images is None else to_fixations(ctx, gradients, images, fixations)
        return to_images, moved, *[None] * (sizes + len(ctx.options))

    def adjoint_backward(ctx: Any, images: Tensor) -> Gradients:
        gradients, fixations = ctx.saved_tensors
        size = ctx.shape[-2:] if takes_size else ()
        to_gradients = getattr(ops, name)(images, fixations, *size, *ctx.options)
        moved = None if gradients is None else to_fixations(ctx, gradients, images, fixations)
        return to_gradients, None, moved, *[None] * len(ctx.options)

    register(
        name,
        twin=twins[0],
        fake=fake,
        backward=backward,
        setup_context=lambda ctx, inputs, output: remember(
            ctx, inputs[0], inputs[1], inputs[2 + sizes :]
        ),
        own_dims=(3, 1),
    )
    register(
        f"{name}_adjoint",
        twin=twins[1],
        fake=_adjoint_fake,
        backward=adjoint_backward,
        setup_context=lambda ctx, inputs, output: remember(ctx, inputs[0], inputs[2], inputs[3:]),
        own_dims=(3, 3, 1),
    )
    register(
        f"{name}_slopes", twin=twins[2], fake=_slopes_fake, backward=_refuse, own_dims=(3, 3, 1)
    )
