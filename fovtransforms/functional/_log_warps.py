import torch
from torch import Tensor

from ._checks import as_coordinates, as_pair, check_images, refuse_gradient
from ._glimpse import check_interpolation
from ._types import is_plain, on_pixels


def log_polar(
    images: Tensor,
    fixations: Tensor,
    size: int | list[int],
    radius: float | None = None,
    fovea: float | None = None,
    antialias: bool = True,
    sampling: str = "bilinear",
) -> Tensor:
    """Resample images on rings around a fixation, as `[..., C, angles, rings]`.

    Row i has the angle 2πi / angles, from +x towards +y. Column j has the eccentricity
    fovea · ((1 + radius / fovea)^(j / rings) − 1), so column 0 is the fixation itself. What lies
    off the input is black. With `radius=R - 1, fovea=1, antialias=False` the positions are those
    of OpenCV's `warpPolar` with `WARP_POLAR_LOG` and the radius R.

    Args:
        images: `[..., C, H, W]`, with 1 to 4 channels.
        fixations: `[..., 2]`, as (x, y) in pixels. With bilinear sampling they get a gradient.
        size: (angles, rings), or one number for both.
        radius: The eccentricity, in pixels, of the ring after the last. Default: half the diagonal.
        fovea: The eccentricity, in pixels, at which the rings' spacing has doubled. Default:
            `radius / 16`. It and `radius` may be from 0.001 to 1,000,000.
        antialias: Whether a pixel is blurred by half the distance to its farthest neighbour.
        sampling: "bilinear", or "nearest" for masks, which is never anti-aliased.

    Raises:
        ValueError: For shapes or values outside the above. A fixation that is not finite is an
            error where a CPU kernel meets it; elsewhere that image comes out NaN.

    Example:
        >>> log_polar(torch.rand(8, 3, 480, 640), (320, 200), (128, 64)).shape
        torch.Size([8, 3, 128, 64])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(log_polar, images, fixations, size, radius, fovea, antialias, sampling)
    return _log_warp(images, fixations, size, True, radius, fovea, antialias, sampling)


def cortical_warp(
    images: Tensor,
    fixations: Tensor,
    size: int | list[int],
    radius: float | None = None,
    fovea: float | None = None,
    antialias: bool = True,
    sampling: str = "bilinear",
) -> Tensor:
    """Resample images as the visual cortex does: upright, with the fixation enlarged in the middle.

    A pixel keeps its direction from the middle. At u times the distance from there to the nearer
    edges, it has the eccentricity fovea · ((1 + radius / fovea)^u − 1). What lies off the input is
    black.

    Args:
        images: `[..., C, H, W]`, with 1 to 4 channels.
        fixations: `[..., 2]`, as (x, y) in pixels. With bilinear sampling they get a gradient.
        size: The result's side, or its (height, width).
        radius: The eccentricity, in pixels, at the result's nearer edges. Default: half of the
            input's longer side.
        fovea: The eccentricity, in pixels, at which the magnification has halved. Default:
            `radius / 16`. It and `radius` may be from 0.001 to 1,000,000.
        antialias: Whether a pixel is blurred by half the distance to its farthest neighbour.
        sampling: "bilinear", or "nearest" for masks, which is never anti-aliased.

    Raises:
        ValueError: For shapes or values outside the above. A fixation that is not finite is an
            error where a CPU kernel meets it; elsewhere that image comes out NaN.

    Example:
        >>> cortical_warp(torch.rand(8, 3, 480, 640), (320, 200), 96).shape
        torch.Size([8, 3, 96, 96])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(cortical_warp, images, fixations, size, radius, fovea, antialias, sampling)
    return _log_warp(images, fixations, size, False, radius, fovea, antialias, sampling)


def _log_warp(
    images: Tensor,
    fixations: Tensor,
    size: int | list[int],
    polar: bool,
    radius: float | None,
    fovea: float | None,
    antialias: bool,
    sampling: str,
) -> Tensor:
    check_images(images)
    if images.size(-2) == 0 or images.size(-1) == 0:
        raise ValueError(f"images must have at least one pixel, got {list(images.shape)}")
    height, width = as_pair("size", size)
    check_length("radius", radius)
    check_length("fovea", fovea)
    check_interpolation(sampling)
    fixations, nearest = as_coordinates("fixations", fixations, 2, images), sampling == "nearest"
    if nearest:
        refuse_gradient("fixations", fixations)
    return torch.ops.fovtransforms.log_warp(
        images, fixations, height, width, polar, radius, fovea, nearest, antialias
    )


def check_length(name: str, length: float | None) -> None:
    if not torch.jit.is_scripting() and isinstance(length, Tensor):  # which would get no gradient
        raise TypeError(f"{name} must be a number, not a tensor")
    if length is not None and not (length >= 1e-3 and length <= 1e6):
        raise ValueError(f"{name} must be from 0.001 to 1,000,000 pixels, got {length}")
