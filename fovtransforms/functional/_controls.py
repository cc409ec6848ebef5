import torch
from torch import Tensor

from ._checks import check_images, check_positive
from ._types import is_plain, on_pixels


def uniform_blur(images: Tensor, sigma: float = 10.5) -> Tensor:
    """Blur with one Gaussian everywhere, of radius 2·floor(σ + 1), over reflect padding.

    Args:
        images: `[..., C, H, W]`. With two or four channels the last is alpha, and passes through.
        sigma: In pixels, and positive.

    Raises:
        ValueError: For any other `sigma`, or images with a side no longer than the radius.

    Example:
        >>> uniform_blur(torch.rand(8, 3, 32, 32), 1.5).shape
        torch.Size([8, 3, 32, 32])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(uniform_blur, images, sigma)
    check_images(images)
    check_positive("sigma", sigma)
    radius = 2 * int(sigma + 1)
    if min(images.size(-2), images.size(-1)) <= radius:
        raise ValueError(
            f"images must be over {radius} pixels a side for sigma {sigma}, "
            f"got {images.size(-2)}x{images.size(-1)}"
        )
    return torch.ops.fovtransforms.uniform_blur(images, sigma, radius, False)


def grey(images: Tensor) -> Tensor:
    """Replace each colour channel with the plain mean of the colour channels.

    Args:
        images: `[..., C, H, W]`. With two or four channels the last is alpha, and passes through.

    Raises:
        ValueError: For images of another shape.
        TypeError: For images that are neither float nor uint8.

    Example:
        >>> grey(torch.tensor([0.0, 0.5, 1.0]).view(3, 1, 1)).flatten()
        tensor([0.5000, 0.5000, 0.5000])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(grey, images)
    check_images(images)
    return torch.ops.fovtransforms.grey(images)
