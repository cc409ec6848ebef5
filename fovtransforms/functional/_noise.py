import torch
from torch import Tensor

from ._checks import as_integers, check_deviation, check_images
from ._types import is_plain, on_pixels


def add_noise(images: Tensor, std: float, seed: int | Tensor) -> Tensor:
    """Add Gaussian noise that depends only on the seed and on each pixel's place.

    Args:
        images: `[..., C, H, W]`. With two or four channels the last is alpha, and gets no noise.
        std: The standard deviation, where white is 1. Floats are not clamped; uint8 is.
        seed: int64 `[...]`, a seed for each image. A single int gives all of them one pattern.

    Raises:
        ValueError: For a negative `std`, or shapes other than the above.

    Example:
        >>> add_noise(torch.zeros(8, 3, 32, 32), 0.125, seed=torch.arange(8)).shape
        torch.Size([8, 3, 32, 32])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(add_noise, images, std, seed)
    check_images(images)
    check_deviation("std", std)
    return torch.ops.fovtransforms.add_noise(images, std, as_integers("seed", seed, images))
