"""A white-box attack on FALcon and GFNet: on what they see, and on where they choose to look."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._utils.checks import check_count
from ..functional import glimpse
from ..models import Falcon, GFNet
from ..models.state import evaluating
from ._apgd import run_apgd
from .ball import Ball, per_image
from .target import Response, Target, log_cross_entropy, pixel_gradient

_SWITCH_WEIGHT = 0.5  # of a box's switch logit, against its ventral loss
_PROBE = 1 / 8  # of a patch's side

Preprocess = Callable[[Tensor], Tensor]


def _margin(logits: Tensor, labels: Tensor) -> Tensor:
    """By how much the best wrong class leads, `[B]`."""
    own = labels[:, None]
    return (logits.scatter(1, own, -math.inf).amax(1) - logits.gather(1, own)[:, 0]).float()


def _input_of(active: nn.Module, model: nn.Module, images: Tensor) -> Tensor:
    """What `active` is given when the `model` around it is given `images`."""
    given: list[Tensor] = []
    with active.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
        model(images)
    if not given:
        raise TypeError(f"The {type(model).__name__} never calls the model within it")
    return given[0]


@dataclass(frozen=True)
class _ActiveTarget(Target, ABC):
    """A FALcon or GFNet, whose input `preprocess` makes of the attacked images."""

    model: Any
    preprocess: Preprocess = field(kw_only=True)

    def _respond_once(self, images: Tensor, differentiate: bool) -> Response:
        images = images.detach().requires_grad_(differentiate)
        with torch.set_grad_enabled(differentiate):
            inputs = self.preprocess(images)
        response = self._respond_to(inputs.detach(), differentiate)
        if not differentiate:
            return response._replace(gradient=torch.zeros_like(images))
        return response._replace(gradient=pixel_gradient(inputs, images, response.gradient))

    @abstractmethod
    def _respond_to(self, images: Tensor, differentiate: bool) -> Response: ...


class _FalconTarget(_ActiveTarget):
    """Each box with the true label should lose it, or be dropped by the dorsal network.

    An image is fooled once no box has that label. The loss ranks iterates: it is below 0 while the
    top box is right, and then rises to 1 as the other right boxes lose confidence.
    """

    def _respond_to(self, images: Tensor, differentiate: bool) -> Response:
        model = self.model
        with torch.no_grad():
            squares = model.squash(images)
            seen = model.predict(squares)  # so that its boxes are in the squares' pixels
        right = seen.labels == self.labels[:, None]
        doubt = 1 - seen.confidences.where(right, 0).amax(1)
        loss = _margin(seen.logits, self.labels).where(right[:, 0], doubt)

        gradient = torch.zeros_like(images)
        if differentiate and right.any():
            # No more boxes at a time than there are images, so memory does not grow with them.
            for places in right.nonzero().split(len(images)):
                index, rank = places.unbind(1)
                gradient += self._gradient(images, seen.boxes[index, rank].long(), index)
        return Response(loss, gradient, ~right.any(1))

    @torch.enable_grad()
    def _gradient(self, images: Tensor, boxes: Tensor, index: Tensor) -> Tensor:
        model, images = self.model, images.detach().requires_grad_()
        squares = model.squash(images)
        logits, source = model.classify(squares, boxes, index)
        views = glimpse(model.retina(squares), boxes, model.config.glimpse_size, index)
        switch = model.dorsal(views)[:, 4]
        loss = log_cross_entropy(logits[source], self.labels[index])
        return pixel_gradient(loss + _SWITCH_WEIGHT * switch, images)


class _GFNetTarget(_ActiveTarget):
    """Every step from the exit on should be wrong, and the policy should look where that helps.

    The later steps count because an image that loses confidence goes on to them.
    """

    def _respond_to(self, images: Tensor, differentiate: bool) -> Response:
        with torch.no_grad():
            seen = self.model.predict(images)
        gradient = self._gradient(images, seen.steps) if differentiate else torch.zeros_like(images)
        fooled = seen.logits.argmax(1) != self.labels
        return Response(_margin(seen.logits, self.labels), gradient, fooled)

    @torch.enable_grad()
    def _gradient(self, images: Tensor, taken: Tensor) -> Tensor:
        model, images = self.model, images.detach().requires_grad_()
        pixels = model.prepare(images)
        maps, plan, belief, losses, places = model.glance(pixels), None, None, [], []
        for step in range(1, model.config.steps + 1):
            logits, belief = model.classifier(maps, belief)
            losses.append(log_cross_entropy(logits, self.labels).where(step >= taken, 0))
            if step < model.config.steps:
                place, plan = model.policy(maps, plan)
                places.append(place)
                maps, _ = model.focus(pixels, place)
        path = torch.stack(places, 1)
        steering = (path.mean(1) * self._slopes(pixels, path)).sum(1)
        loss = torch.stack(losses).sum(0) / (len(losses) + 1 - taken)
        return pixel_gradient(loss + steering, images)

    @torch.no_grad()
    def _slopes(self, images: Tensor, path: Tensor) -> Tensor:
        """How the loss changes as all patches move down, and across, `[B, 2]`.

        It is measured over several pixels, since the exact derivative follows only texture.
        """
        model = self.model
        side, slopes = model.config.patch_size, []
        for axis, length in zip(torch.eye(2).to(path), images.shape[2:], strict=True):
            reach = max(_PROBE * side, 1) / max(length - side, 1)
            ahead, behind = (
                log_cross_entropy(model.predict(images, places=moved).logits, self.labels)
                for moved in (path + reach * axis, path - reach * axis)
            )
            slopes.append((ahead - behind) / (2 * reach))
        return torch.stack(slopes, 1)


def adaptive(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float,
    steps: int = 25,
    *,
    norm: str = "linf",
    seeds: Sequence[int] | None = None,
    preprocess: Preprocess | None = None,
) -> Tensor:
    """Attack a `Falcon` or a `GFNet` with two runs of APGD.

    In both runs the model chooses its glimpses anew at each step, and gradients pass through them.
    The first run is `apgd` itself. The second takes the images that are left, and also attacks the
    choice of glimpses. On FALcon it goes on until no box is right, so that it lowers the Any bound
    as well as Top.

    Args:
        model: A Falcon or a GFNet, or a module that prepares images for one.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The most gradient steps in each run.
        norm: "linf" or "l2".
        seeds: One for each image's start. By default it is drawn from torch's generator.
        preprocess: What `model` does to images before the Falcon or GFNet within it sees them.
            Giving it saves a pass at each step.

    Returns:
        Each image's best iterate of both runs, as the whole model judges it: in [0, 1] and within
        `eps` of `images`.

    Raises:
        ValueError: For normalised images, a value out of range, or shapes that do not agree.
        TypeError: For any other model, or images that are not float32 or float64.
    """
    within = [module for module in model.modules() if isinstance(module, Falcon | GFNet)]
    if len(within) != 1:
        raise TypeError(
            f"adaptive attacks one Falcon or GFNet, and this {type(model).__name__} holds "
            f"{len(within)}. Use apgd"
        )
    check_count("steps", steps)
    ball, plain = Ball.around(images, eps, norm), Target.of(model, images, labels)
    found = run_apgd(plain, ball, steps, seeds)
    if not eps or not len(images):
        return found

    kind = _FalconTarget if isinstance(within[0], Falcon) else _GFNetTarget
    if preprocess is None:
        preprocess = nn.Identity() if within[0] is model else partial(_input_of, within[0], model)
    steered = kind(within[0], plain.labels, preprocess=preprocess)
    with evaluating(model):
        first = steered.respond(found, differentiate=False)
        rows = (~first.fooled).nonzero()[:, 0]
        if len(rows):
            target = steered.select(rows)
            seeds = None if seeds is None else [seeds[row] for row in rows.tolist()]
            rivals = run_apgd(target, ball.select(rows), steps, seeds)
            second = target.respond(rivals, differentiate=False)
            better = second.fooled | (second.loss > first.loss[rows])
            if within[0] is not model:  # which may change the logits, and so has the last word
                judge = plain.select(rows)
                was, now = (judge.respond(x, differentiate=False) for x in (found[rows], rivals))
                better &= now.fooled | ~was.fooled
            found[rows] = rivals.where(per_image(better), found[rows])
    return found
