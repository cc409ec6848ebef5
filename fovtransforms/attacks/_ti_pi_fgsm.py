"""Transfer attacks that share each pixel's step with its neighbours: TI-FGSM and PI-FGSM."""

import torch
from torch import Tensor, nn

from .._utils.checks import check_amount, check_count
from ._mim import with_momentum
from ._pgd import Climb

_SMALLEST_SHARE = 0.9  # of its width that input diversity leaves an image
_KERNEL_REACH = 3.0  # in standard deviations


def _filter(images: Tensor, kernel: Tensor) -> Tensor:
    """Convolve each channel with a symmetric 2-D `kernel` of odd sides, padding with zeros."""
    channels = images.shape[1]
    weight = kernel.expand(channels, 1, -1, -1)
    with torch.autocast(images.device.type, enabled=False):
        return nn.functional.conv2d(images, weight, padding="same", groups=channels)


def _draw(low: int, high: int) -> int:
    return int(torch.randint(low, max(high, low + 1), [], device="cpu"))


class _InputDiversity(nn.Module):
    """Sometimes shrink the whole batch, and pad it back with black (Xie et al. 2019)."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, images: Tensor) -> Tensor:
        full_height, full_width = images.shape[2:]
        width = _draw(max(int(_SMALLEST_SHARE * full_width), 1), full_width)
        height = max(full_height * width // full_width, 1)
        rows, columns = full_height - height, full_width - width
        top, left = _draw(0, rows), _draw(0, columns)
        if torch.rand([], device="cpu") >= self.probability:
            return images
        smaller = nn.functional.interpolate(images, (height, width), mode="bilinear")
        return nn.functional.pad(smaller, (left, columns - left, top, rows - top))


def ti_fgsm(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float,
    steps: int = 10,
    *,
    step_size: float | None = None,
    decay: float = 0.0,
    kernel_size: int = 15,
    diversity: float = 0.5,
) -> Tensor:
    """The translation-invariant attack (Dong et al. 2019): `mim` on a blurred gradient.

    Args:
        model: From images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The L∞ budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The number of gradient steps.
        step_size: In the units of `eps`. The default, 2.5 `eps` / `steps`, can cross the ball.
        decay: The share of the earlier gradients that each step keeps.
        kernel_size: The Gaussian's width in pixels, an odd number. It spans ±3 standard deviations.
        diversity: The probability that, at a step, the model sees the batch shrunk by up to a tenth
            and padded back. That is one draw for the whole batch, from torch's CPU generator.

    Returns:
        Each image's last iterate, in [0, 1] and within `eps` of `images`.

    Raises:
        ValueError: For normalised images, a value out of range, or shapes that do not agree.
        TypeError: For images that are not float32 or float64.
    """
    check_count("kernel_size", kernel_size)
    if kernel_size % 2 == 0:
        raise ValueError(f"kernel_size must be odd, not {kernel_size}")
    if not 0 <= diversity <= 1:
        raise ValueError(f"diversity is a probability, so {diversity} is out of range")
    seen = nn.Sequential(_InputDiversity(diversity), model)
    climb = Climb.of(seen, images, labels, eps, steps, step_size)
    deviations = torch.linspace(-_KERNEL_REACH, _KERNEL_REACH, kernel_size, dtype=images.dtype)
    taps = (-deviations.square() / 2).softmax(0).to(images.device)

    def blurred(points: Tensor) -> Tensor:
        return _filter(_filter(climb.target.direction(points), taps[None]), taps[:, None])

    return climb.along(with_momentum(blurred, decay))


def pi_fgsm(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float,
    steps: int = 10,
    *,
    amplification: float = 10.0,
) -> Tensor:
    """The patch-wise attack (Gao et al. 2020), from the clean images.

    Where a pixel's steps add up to more than `eps`, the excess pushes the eight pixels around it.

    Args:
        model: From images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The L∞ budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The number of gradient steps.
        amplification: Each step is this many times `eps` / `steps`.

    Returns:
        Each image's last iterate, in [0, 1] and within `eps` of `images`.

    Raises:
        ValueError: For normalised images, a value out of range, or shapes that do not agree.
        TypeError: For images that are not float32 or float64.
    """
    check_count("steps", steps)
    check_amount("amplification", amplification)
    climb = Climb.of(model, images, labels, eps, steps, eps / steps * amplification)
    ring = images.new_tensor([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8
    travelled = torch.zeros_like(images)

    def move(points: Tensor) -> Tensor:
        ahead = climb.target.direction(points).sign()
        travelled.add_(ahead, alpha=climb.step_size)
        pushed = _filter(nn.functional.softshrink(travelled, eps), ring).sign_()
        travelled.add_(pushed, alpha=climb.step_size)
        return ahead.add_(pushed)

    return climb.run(move)
