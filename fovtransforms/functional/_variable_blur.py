import torch
from torch import Tensor

from ..core.images import float_dtype
from ..core.twins import runs_kernels
from ._checks import as_tensor, check_deviation, check_images, check_per_image
from ._types import is_plain, on_pixels


def variable_blur(images: Tensor, sigma: float | Tensor) -> Tensor:
    """Blur each pixel with a Gaussian of its own σ, over reflect padding.

    For any image in [0, 1], the result is within 1/255 of the mean under that pixel's sampled
    Gaussian. Below σ = 0.6, where samples would lose the variance, a pixel blends the image with
    its blur at 0.6, linearly in σ². So σ = 0 changes nothing. The time does not grow with σ.
    It is differentiable in `images` to any order, and once in `sigma`.

    Args:
        images: `[..., C, H, W]`. With two or four channels the last is alpha, and passes through.
        sigma: `[..., H, W]` in pixels, or one number. Either side may be 1. The leading dimensions
            broadcast, so `images[:, None]` with `[B, K, H, W]` gives K views of each image. In a
            tensor the sign is ignored, as only σ² counts. A huge or infinite σ gives the mean.

    Raises:
        ValueError: For shapes outside the above, or a number that is negative or not finite. A NaN
            in a tensor is an error where a CPU kernel meets it. On a GPU, and in float64, that
            pixel comes out NaN (black, in uint8).

    Example:
        >>> tilt_shift = torch.linspace(-8, 8, 64).abs()[:, None]
        >>> variable_blur(torch.rand(8, 3, 64, 96), tilt_shift).shape
        torch.Size([8, 3, 64, 96])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(variable_blur, images, sigma)
    check_images(images)
    if not torch.jit.is_scripting():
        sigma = as_number_or_tensor("sigma", sigma)
    if isinstance(sigma, float):
        check_deviation("sigma", sigma)
        sigmas = torch.full([], min(sigma, 1e30), dtype=float_dtype(images), device=images.device)
    else:
        sigmas = sigma
    return blur_by_map(images, _as_map(sigmas, images))


def blur_by_map(images: Tensor, sigma: Tensor) -> Tensor:
    """If σ is being learned, its slopes are taken now, which spares backward a second blur."""
    learned = sigma.requires_grad and torch.is_grad_enabled() and images.is_floating_point()
    if not torch.jit.is_scripting():
        learned = learned and runs_kernels()
    if learned:
        return torch.ops.fovtransforms.variable_blur_with_slopes(images, sigma)[0]
    return torch.ops.fovtransforms.variable_blur(images, sigma)


def as_number_or_tensor(name: str, value: object) -> float | Tensor:
    """Eager code only."""
    return float(value) if isinstance(value, (float, int)) else as_tensor(name, value)


def _as_map(sigma: Tensor, images: Tensor) -> Tensor:
    """`[..., 1, H, W]`, in the dtype of the images' coordinates."""
    height, width = images.size(-2), images.size(-1)
    if sigma.dim() == 0:
        sigma = sigma.expand(1, 1)
    if sigma.dim() < 2 or sigma.size(-2) not in (1, height) or sigma.size(-1) not in (1, width):
        raise ValueError(
            f"sigma must have shape [..., {height}, {width}], where a side may be 1, got "
            f"{list(sigma.shape)}; for one value an image, use sigma[:, None, None]"
        )
    check_per_image("sigma", sigma, [sigma.size(-2), sigma.size(-1)], images)
    sigma = sigma.to(images.device, float_dtype(images)).unsqueeze(-3)
    return sigma.expand(list(sigma.shape[:-2]) + [height, width])  # noqa: RUF005
