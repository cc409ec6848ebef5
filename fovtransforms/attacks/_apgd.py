"""Auto-PGD (Croce and Hein 2020), in which each image keeps its own fixations and random start."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .._utils.checks import check_count
from ..models.state import evaluating
from .ball import Ball, per_image
from .target import Response, Target

_NEW_STEP_WEIGHT = 0.75  # against the previous step's
_SHARE_OF_RISES = 0.75  # A window with no more than this halves the step.


def window_rule(steps: int) -> list[int]:
    """The first window's length, the shortest, and the decrease from each to the next."""
    return [max(int(share * steps), 1) for share in (0.22, 0.06, 0.03)]


def windows(steps: int) -> dict[int, int]:
    """The steps after which the step size is reviewed, each with the length of its window."""
    length, shortest, decrease = window_rule(steps)
    lengths, end = {}, length
    while end < steps:
        lengths[end] = length
        length = max(length - decrease, shortest)
        end += length
    return lengths


@dataclass
class _Search:
    """The state of each image that is still under attack."""

    rows: Tensor  # in the caller's batch
    point: Tensor
    previous: Tensor
    gradient: Tensor
    loss: Tensor
    best_point: Tensor
    best_gradient: Tensor
    best_loss: Tensor
    step_size: Tensor
    rises: Tensor  # of the loss, in this window
    just_halved: Tensor
    reviewed_loss: Tensor  # the best loss at the last review

    @classmethod
    def start(cls, rows: Tensor, point: Tensor, response: Response, eps: float) -> "_Search":
        loss, gradient, _ = response
        return cls(
            rows=rows,
            point=point,
            previous=point,
            gradient=gradient,
            loss=torch.full_like(loss, -torch.inf),  # As published, the first step is a rise.
            best_point=point,
            best_gradient=gradient,
            best_loss=loss,
            step_size=point.new_full(rows.shape, 2 * eps),
            rises=torch.zeros_like(rows),
            just_halved=torch.ones_like(rows, dtype=torch.bool),
            reviewed_loss=loss,
        )

    def select(self, rows: Tensor) -> "_Search":
        return _Search(**{name: value[rows] for name, value in vars(self).items()})

    def move(self, ball: Ball, with_momentum: bool) -> None:
        ahead = self.point.addcmul(ball.ascent(self.gradient), per_image(self.step_size))
        ahead = ball.project(ahead)
        if with_momentum:
            coasting = 2 * self.point - self.previous
            ahead = ball.project(coasting.lerp_(ahead, _NEW_STEP_WEIGHT))
        self.previous, self.point = self.point, ahead

    def observe(self, response: Response) -> None:
        self.rises = self.rises + (response.loss > self.loss)
        self.loss, self.gradient = response.loss, response.gradient
        better = self.loss > self.best_loss
        self.best_loss = self.loss.where(better, self.best_loss)
        self.best_point = self.point.where(per_image(better), self.best_point)
        self.best_gradient = self.gradient.where(per_image(better), self.best_gradient)

    def review(self, window: int) -> None:
        """Where progress has stalled, halve the step and go back to the best point."""
        stalled = ~self.just_halved & (self.best_loss <= self.reviewed_loss)
        halve = stalled | (self.rises <= _SHARE_OF_RISES * window)
        self.step_size = torch.where(halve, self.step_size / 2, self.step_size)
        self.point = self.best_point.where(per_image(halve), self.point)
        self.gradient = self.best_gradient.where(per_image(halve), self.gradient)
        self.just_halved, self.reviewed_loss = halve, self.best_loss
        self.rises = torch.zeros_like(self.rises)


def apgd(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float,
    steps: int = 25,
    *,
    norm: str = "linf",
    eot: int = 1,
    fixations: Tensor | None = None,
    seeds: Sequence[int] | None = None,
    stop_early: bool = True,
    last_mistake: bool = False,
) -> Tensor:
    """One untargeted run of Auto-PGD (Croce and Hein 2020) on the cross-entropy.

    Args:
        model: From images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The number of gradient steps.
        norm: "linf" or "l2".
        eot: The passes that each gradient averages, for a random model.
        fixations: `[B, K, 2]` or `[1, K, 2]` points, to attack `model(images, fixations)`. Give
            `model.policy(images)` to freeze scanpaths; by default the model looks anew each step.
        seeds: One for each image's start. By default it is drawn from torch's generator.
        stop_early: Leave an image once it is misclassified. Turn it off for a random model, where
            that may be luck, and for images that must fool another model.
        last_mistake: Follow torchattacks, as published transfer figures do, whatever `stop_early`
            is: take every step, and return the last misclassified point. An image that has none,
            or that was misclassified to begin with, comes back clean.

    Returns:
        Images in [0, 1] and within `eps` of `images`: the first misclassified point, which may be
        the clean image, or else the point of highest loss.

    Raises:
        ValueError: For normalised images, an L∞ budget over 1, or shapes that do not agree.
        TypeError: For images that are not float32 or float64.
    """
    check_count("steps", steps)
    ball, target = Ball.around(images, eps, norm), Target.of(model, images, labels, fixations, eot)
    return run_apgd(target, ball, steps, seeds, stop_early, last_mistake)


def run_apgd(
    target: Target,
    ball: Ball,
    steps: int,
    seeds: Sequence[int] | None,
    stop_early: bool = True,
    last_mistake: bool = False,
) -> Tensor:
    """`apgd` on checked arguments."""
    found = ball.centre.clone()
    if not ball.eps or not len(found):
        return found
    start = ball.random_point(seeds, surface=True)
    rows, reviews = torch.arange(len(found), device=found.device), windows(steps)

    with evaluating(target.model):
        if stop_early or last_mistake:
            rows = rows[~target.respond(found, differentiate=False).fooled]
            if not len(rows):
                return found
            ball, target, start = ball.select(rows), target.select(rows), start[rows]
        response = target.respond(start)
        search = _Search.start(rows, start, response, ball.eps)
        for done in range(steps + 1):
            if last_mistake:
                found[rows] = search.point.where(per_image(response.fooled), found[rows])
            elif stop_early and response.fooled.any():
                found[search.rows[response.fooled]] = search.point[response.fooled]
                left = (~response.fooled).nonzero()[:, 0]
                search, ball, target = search.select(left), ball.select(left), target.select(left)
            if done == steps or not len(search.rows):
                break
            if done in reviews:
                search.review(reviews[done])
            search.move(ball, with_momentum=done > 0)
            response = target.respond(search.point, differentiate=done + 1 < steps)
            search.observe(response)
    if not last_mistake:
        found[search.rows] = search.best_point
    return found
