"""Attacks that take steps of one size."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from .ball import Ball
from .target import Target, check_count, evaluating


def ascend(target: Target, ball: Ball, points: Tensor, steps: int, step_size: float) -> Tensor:
    """From `points`, climb the loss inside the ball, and return the last iterate."""
    with evaluating(target.model):
        for _ in range(steps):
            direction = ball.ascent(target.respond(points).gradient)
            points = ball.project(points.add(direction, alpha=step_size))
    return points


def pgd(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float,
    steps: int = 10,
    *,
    step_size: float | None = None,
    norm: str = "linf",
    eot: int = 1,
    fixations: Tensor | None = None,
    seeds: Sequence[int] | None = None,
) -> Tensor:
    """Projected gradient ascent on the cross-entropy, from a random start (Madry et al. 2018).

    Returns the last iterate of every image. `step_size` is 2.5 `eps` / `steps` by default, enough
    to cross the ball. The other arguments, the guarantees and the errors are those of `apgd`.
    """
    check_count("steps", steps)
    ball, target = Ball.around(images, eps, norm), Target.of(model, images, labels, fixations, eot)
    step_size = 2.5 * eps / steps if step_size is None else step_size
    if not 0 <= step_size < math.inf:
        raise ValueError(f"step_size must be finite and at least 0, not {step_size}")
    if not eps or not len(images):
        return ball.centre.clone()
    return ascend(target, ball, ball.random_point(seeds), steps, step_size)
