import torch
from torch import Tensor

from ..core.rwarp import slip, warp_geometry
from ._checks import as_coordinates, as_points, as_tensor, check_images, refuse_gradient
from ._types import is_plain, on_pixels


def rwarp(images: Tensor, fixations: Tensor, sampling: str = "bilinear") -> Tensor:
    """Resample images densely at a fixation and sparsely far from it (Vuyyuru et al. 2020).

    The fixation stays where it is and is magnified about twice. What lies off the input is black.

    Args:
        images: `[..., C, H, W]`, with 1 to 4 channels and a longer side of at least 6.
        fixations: `[..., 2]`, as (x, y) in pixels. With bilinear sampling they get a gradient.
        sampling: "bilinear", "nearest", or "published": nearest as in the authors' code, which
            their weights need. That floors the fixation, reads two pixels up and to the left, and
            returns squares of side max(H, W).

    Raises:
        ValueError: For shapes or values outside the above. A fixation that is not finite is an
            error where a CPU kernel meets it; elsewhere that image comes out NaN.

    Example:
        >>> rwarp(torch.rand(8, 3, 48, 64), torch.tensor([20.0, 30.0])).shape
        torch.Size([8, 3, 48, 64])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(rwarp, images, fixations, sampling)
    check_images(images)
    check_sampling(sampling)
    height, width = images.shape[-2:]
    if max(height, width) < 6 or (sampling == "published" and min(height, width) < 2):
        raise ValueError(
            "images must be at least 6 pixels long, and 2 wide for published sampling, "
            f"got {height}x{width}"
        )
    fixations = as_coordinates("fixations", fixations, 2, images)
    if sampling != "bilinear":
        refuse_gradient("fixations", fixations)
    return torch.ops.fovtransforms.rwarp(images, fixations, sampling)


def rwarp_points(
    points: Tensor, fixations: Tensor, size: tuple[int, int], sampling: str = "bilinear"
) -> Tensor:
    """Find where points of an image appear after `rwarp`.

    Args:
        points: `[..., 2]`, as (x, y) in pixels.
        fixations: `[..., 2]`, likewise. They broadcast against `points`.
        size: The image's (height, width).
        sampling: "bilinear", "nearest" or "published", as given to `rwarp`.

    Returns:
        `[..., 2]`, as (x, y) in the pixels of the warped image.

    Raises:
        ValueError: For any other `sampling`.
    """
    check_sampling(sampling)
    if not torch.jit.is_scripting():
        points = as_tensor("points", points)
        fixations = as_points("fixations", fixations, points)
    output_centre, input_centre, a, b = warp_geometry(fixations, size[0], size[1], sampling)
    offsets = points - 0.5 - input_centre + slip(sampling)
    # The root of a·r² + b·r = |offset|, over |offset|, in a form that holds at zero too.
    shrink = 2 / (b + (b * b + 4 * a * offsets.norm(2, -1, keepdim=True)).sqrt())
    return output_centre + shrink * offsets + 0.5


def check_sampling(sampling: str) -> None:
    if sampling not in ["bilinear", "nearest", "published"]:
        raise ValueError(f'sampling must be "bilinear", "nearest" or "published", got {sampling}')
