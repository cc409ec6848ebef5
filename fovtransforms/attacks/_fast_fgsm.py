"""The one-step attack of fast adversarial training (Wong et al. 2020)."""

from torch import Tensor, nn

from ._pgd import Climb
from .ball import Ball
from .target import Target


def fast_fgsm(model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    """Start anywhere within L∞ distance `eps`, then step 1.25 `eps` up the loss's gradient sign.

    `images` are float in [0, 1], and the result stays in that range and within `eps` of them. The
    model's mode, statistics and gradients are left as they were. Training must not wait for a GPU,
    so the range of the images is checked on the CPU alone.
    """
    ball = Ball.around(images, eps, "linf", read_values=images.is_cpu)
    climb = Climb(Target.of(model, images, labels), ball, 1, 1.25 * eps)
    return climb.along(climb.target.direction, start=ball.random_point)
