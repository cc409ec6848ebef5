from typing import NamedTuple

import torch
from torch import Tensor

from ._checks import as_coordinates, as_integers, check_images, refuse_gradient
from ._types import is_plain, on_pixels


def rblur(
    images: Tensor,
    fixations: Tensor,
    viewing_distance: int | Tensor = 3,
    visual_field: int | None = None,
    beta: float = 0.05,
    quantize: bool = True,
    desaturate: bool = True,
) -> Tensor:
    """Blur and desaturate images more and more with distance from a fixation (Shah et al. 2023).

    This is R-Blur without its noise. It is linear, and differentiable in `images` to any order.

    Args:
        images: `[..., C, H, W]`. With two or four channels the last is alpha, and passes through.
        fixations: `[..., 2]`, as (x, y) in pixels. They may lie off the image. `images[:, None]`
            with `[B, K, 2]` gives K views of each image. They must not require a gradient: rings
            have none.
        viewing_distance: The number of rings by which the sharpest region grows; an int, or
            integers `[...]`. The paper tests with 3 at 224×224, and with 0 on CIFAR-10.
        visual_field: The width of the visual field in pixels, up to 32,768. Default: max(H, W).
        beta: The widest Gaussian's σ as a share of the visual field, from 0 (no blur) to 1.
        quantize: Whether acuity falls in the published rings, or smoothly.
        desaturate: Whether to blend in the grey pathway.

    Raises:
        ValueError: For shapes or values outside the above. A fixation that is not finite, or a
            negative distance in a tensor, is an error where a CPU kernel meets it. On a GPU, and
            in float64, that image comes out NaN (black, in uint8).

    Example:
        >>> rblur(torch.rand(8, 1, 3, 64, 64), 64 * torch.rand(8, 5, 2)).shape
        torch.Size([8, 5, 3, 64, 64])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        options = visual_field, beta, quantize, desaturate
        return on_pixels(rblur, images, fixations, viewing_distance, *options)
    check_images(images)
    if isinstance(viewing_distance, int):
        check_viewing_distance(viewing_distance)
    fixations = as_coordinates("fixations", fixations, 2, images)
    refuse_gradient("fixations", fixations)
    return torch.ops.fovtransforms.rblur(
        images,
        fixations,
        as_integers("viewing_distance", viewing_distance, images),
        visual_field,
        beta,
        quantize,
        desaturate,
        0.0,
        None,
    )


def check_viewing_distance(viewing_distance: int) -> None:
    if viewing_distance < 0:
        raise ValueError(f"viewing_distance must not be negative, got {viewing_distance}")


class AcuityTables(NamedTuple):
    """R-Blur's rings, from the fixation outwards.

    Attributes:
        colour: float64 `[rings, 3]`, for the colour pathway. A row holds a ring's half-width in
            pixels, its acuity from 0 to 1, and the σ of its blur in pixels.
        grey: The same for the grey pathway.
        radius: Where every Gaussian is cut, in pixels.
    """

    colour: Tensor
    grey: Tensor
    radius: int


def acuity_tables(visual_field: int, beta: float = 0.05, quantize: bool = True) -> AcuityTables:
    """Return the rings that `rblur` uses.

    Args:
        visual_field: The width of the visual field in pixels, from 1 to 32,768.
        beta: The widest Gaussian's σ as a share of the visual field, from 0 to 1.
        quantize: Whether to give the published rings, or a ring for every whole distance.

    Raises:
        ValueError: For values outside the above.

    Example:
        >>> acuity_tables(224).colour[:, 0].int().tolist()
        [15, 31, 48, 64, 87, 123, 224]
    """
    return AcuityTables(*torch.ops.fovtransforms.acuity_tables(visual_field, beta, quantize))
