import math

import torch
from torch import Tensor

from ._checks import check_images
from ._types import is_plain, on_pixels


def affine_views(images: Tensor) -> Tensor:
    """The five fixed views of the R-Blur paper's "RandAffine" control.

    Each equals torchvision's `affine` with nearest sampling and zero fill, except at rounding ties.

    Args:
        images: `[..., C, H, W]`, with 1 to 4 channels.

    Returns:
        `[..., 5, C, H, W]`; for a PIL image, a list.

    Raises:
        ValueError: For images of another shape.
        TypeError: For images that are neither float nor uint8.

    Example:
        >>> affine_views(torch.rand(8, 3, 32, 32)).shape
        torch.Size([8, 5, 3, 32, 32])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(affine_views, images)
    check_images(images)
    views = view_parameters()
    maps: list[float] = []
    for angle, shift, shear in views:
        maps.extend(_inverse_matrix(angle, shear))
        maps.extend([float(shift[0]), float(shift[1])])
    # Views are a leading dimension to the operator, which takes no more than images may have.
    stack = images if images.dim() < 9 else images.flatten(0, 1)
    copies = stack.unsqueeze(-4).expand([-1] * (stack.dim() - 3) + [len(views), -1, -1, -1])
    results = torch.ops.fovtransforms.affine_views(copies, maps, False)
    return results if images.dim() < 9 else results.unflatten(0, images.shape[:2])


def view_parameters() -> list[tuple[float, tuple[int, int], tuple[float, float]]]:
    """Each view's angle, shift (x, y) and shear (x, y): in degrees, and pixels at 224×224."""
    return [
        (-11.52, (-41, 14), (4.29, 5.02)),
        (10.30, (-24, -15), (0.09, -4.75)),
        (0.57, (-12, 46), (4.34, 0.72)),
        (-13.03, (3, 4), (0.21, 6.06)),
        (-12.10, (-31, 13), (7.45, -4.56)),
    ]


def _inverse_matrix(angle: float, shear: tuple[float, float]) -> list[float]:
    """Undoes torchvision's shear along x, then along y, then rotation; by rows."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    x, y = math.tan(math.radians(shear[0])), math.tan(math.radians(shear[1]))
    lower = [y * cos - sin, y * sin + cos]
    return [cos + x * lower[0], sin + x * lower[1], lower[0], lower[1]]
