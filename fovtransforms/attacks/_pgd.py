"""The loop of every attack that takes steps of one size, and its plainest uses: BIM and PGD."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from .._utils.checks import check_amount, check_count
from ..models.state import evaluating
from .ball import Ball
from .target import Target

# From the current images to a tensor shaped like them. It is called once a step, and may remember.
Rule = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Climb:
    """`steps` steps of `step_size` up the loss of `target`, inside `ball`."""

    target: Target
    ball: Ball
    steps: int
    step_size: float

    @classmethod
    def of(
        cls,
        model: nn.Module,
        images: Tensor,
        labels: Tensor,
        eps: float,
        steps: int,
        step_size: float | None = None,
        norm: str = "linf",
        eot: int = 1,
        fixations: Tensor | None = None,
    ) -> "Climb":
        """Check an attack's arguments. The default step is 2.5 `eps` / `steps`."""
        check_count("steps", steps)
        ball = Ball.around(images, eps, norm)
        target = Target.of(model, images, labels, fixations, eot)
        step_size = 2.5 * eps / steps if step_size is None else step_size
        check_amount("step_size", step_size)
        return cls(target, ball, steps, step_size)

    def along(self, gradient: Rule, start: Callable[[], Tensor] | None = None) -> Tensor:
        """Climb by the steepest step along `gradient`."""
        return self.run(lambda points: self.ball.ascent(gradient(points)), start)

    def run(self, move: Rule, start: Callable[[], Tensor] | None = None) -> Tensor:
        """Climb by `move`, in units of the step size, from the clean images or else `start()`."""
        points = self.ball.centre
        if not self.ball.eps or not len(points):
            return points.clone()
        points = start() if start else points
        with evaluating(self.target.model):
            for _ in range(self.steps):
                points = self.ball.project(points.add(move(points), alpha=self.step_size))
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

    Args:
        model: From images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The number of gradient steps.
        step_size: In the units of `eps`. The default, 2.5 `eps` / `steps`, can cross the ball.
        norm: "linf" or "l2".
        eot: The passes that each gradient averages, for a random model.
        fixations: `[B, K, 2]` or `[1, K, 2]` points in pixels, to attack
            `model(images, fixations)`. By default the model looks anew at each step.
        seeds: One for each image's start. By default it is drawn from torch's generator.

    Returns:
        Each image's last iterate, in [0, 1] and within `eps` of `images`.

    Raises:
        ValueError: For normalised images, a value out of range, or shapes that do not agree.
        TypeError: For images that are not float32 or float64.
    """
    climb = Climb.of(model, images, labels, eps, steps, step_size, norm, eot, fixations)
    return climb.along(climb.target.direction, start=lambda: climb.ball.random_point(seeds))


def bim(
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
) -> Tensor:
    """The basic iterative method (Kurakin et al. 2017): `pgd`, but from the clean images.

    Args:
        model: From images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The number of gradient steps.
        step_size: In the units of `eps`. The default, 2.5 `eps` / `steps`, can cross the ball.
        norm: "linf" or "l2".
        eot: The passes that each gradient averages, for a random model.
        fixations: `[B, K, 2]` or `[1, K, 2]` points in pixels, to attack
            `model(images, fixations)`. By default the model looks anew at each step.

    Returns:
        Each image's last iterate, in [0, 1] and within `eps` of `images`.

    Raises:
        ValueError: For normalised images, a value out of range, or shapes that do not agree.
        TypeError: For images that are not float32 or float64.
    """
    climb = Climb.of(model, images, labels, eps, steps, step_size, norm, eot, fixations)
    return climb.along(climb.target.direction)
