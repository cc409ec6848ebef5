"""The one-step attack of fast adversarial training (Wong et al. 2020)."""

from torch import Tensor, nn

from ._pgd import Climb
from .ball import Ball
from .target import Target


def fast_fgsm(model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    """The attack of fast adversarial training (Wong et al. 2020): one step from a random start.

    It starts anywhere within the budget, and steps 1.25 `eps` along the sign of the gradient.

    Args:
        model: From images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The L∞ budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.

    Returns:
        Images in [0, 1] and within `eps` of `images`.

    Raises:
        ValueError: For a value out of range, or shapes that do not agree. Normalised images are
            noticed only on the CPU, since training must not wait for a GPU.
        TypeError: For images that are not float32 or float64.
    """
    ball = Ball.around(images, eps, "linf", read_values=images.is_cpu)
    climb = Climb(Target.of(model, images, labels), ball, 1, 1.25 * eps)
    return climb.along(climb.target.direction, start=ball.random_point)
