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

    Returns the last iterate of every image. `step_size` is 2.5 `eps` / `steps` by default, enough
    to cross the ball. The other arguments, the guarantees and the errors are those of `apgd`.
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
    """The basic iterative method (Kurakin et al. 2017): `pgd` from the clean images."""
    climb = Climb.of(model, images, labels, eps, steps, step_size, norm, eot, fixations)
    return climb.along(climb.target.direction)
