import torch
from torch import Tensor

from ._checks import as_coordinates, check_images, refuse_gradient
from ._types import is_plain, on_pixels


def cortical_crops(images: Tensor, fixations: Tensor, sides: list[int], size: int) -> Tensor:
    """Cut nested squares around a fixation, and reduce them all to one size (Vuyyuru et al. 2020).

    A square t times `size` is blurred with σ = t/2 and keeps every t-th pixel. Any overhang is
    black. The result is `[..., len(sides), C, size, size]`; for a PIL image, a list.

    Args:
        images: `[..., C, H, W]`, with 1 to 4 channels.
        fixations: `[..., 2]`, as (x, y) in pixels. They are floored, and get no gradient.
        sides: The squares' sides in the input, each a multiple of `size`, up to 32,768.
        size: The side of every view.

    Raises:
        ValueError: For shapes or values outside the above. A fixation that is not finite is an
            error where a CPU kernel meets it; elsewhere that image's views come out NaN.

    Example:
        >>> cortical_crops(torch.rand(8, 3, 320, 320), (100, 160), [40, 80, 160], 40).shape
        torch.Size([8, 3, 3, 40, 40])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(cortical_crops, images, fixations, sides, size)
    check_images(images)
    check_sides(sides, size)
    fixations = as_coordinates("fixations", fixations, 2, images)
    refuse_gradient("fixations", fixations)
    return torch.ops.fovtransforms.cortical_crops(images, fixations, sides, size)


def check_sides(sides: list[int], size: int) -> None:
    valid = len(sides) > 0 and size >= 1
    for side in sides:
        valid = valid and side >= 1 and side % size == 0
    if not valid:
        raise ValueError(f"sides must be positive multiples of size {size}, got {sides}")
