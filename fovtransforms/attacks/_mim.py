"""Transfer attacks that steady the gradient over steps: MIM and VMI."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from .._utils.checks import check_amount, check_count
from ._pgd import Climb, Rule
from .ball import per_image
from .target import Response, Target, pooled

# Smaller passes leave a device idle, and larger ones overflow a CPU's cache.
_GPU_PIXELS, _CPU_PIXELS, _CPU_IMAGES = 2**21, 2**18, 12


def with_momentum(gradient: Rule, decay: float) -> Rule:
    """A decaying sum of `gradient`s, each scaled to a mean magnitude of 1 in each image."""
    check_amount("decay", decay)
    momentum: Tensor | None = None

    def accumulate(points: Tensor) -> Tensor:
        nonlocal momentum
        latest = gradient(points)
        magnitude = latest.abs().mean((1, 2, 3), keepdim=True)
        latest = latest / magnitude.where(magnitude > 0, 1)
        momentum = latest if momentum is None else latest.add_(momentum, alpha=decay)
        return momentum

    return accumulate if decay else gradient


def mim(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float,
    steps: int = 10,
    *,
    step_size: float | None = None,
    decay: float = 1.0,
) -> Tensor:
    """The momentum iterative method (Dong et al. 2018): `bim` along a running sum of gradients.

    Args:
        model: From images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The L∞ budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The number of gradient steps.
        step_size: In the units of `eps`. The default, 2.5 `eps` / `steps`, can cross the ball.
        decay: The share of the earlier gradients that each step keeps.

    Returns:
        Each image's last iterate, in [0, 1] and within `eps` of `images`.

    Raises:
        ValueError: For normalised images, a value out of range, or shapes that do not agree.
        TypeError: For images that are not float32 or float64.
    """
    climb = Climb.of(model, images, labels, eps, steps, step_size)
    return climb.along(with_momentum(climb.target.direction, decay))


def _batches_per_pass(images: Tensor) -> int:
    room = (_CPU_PIXELS if images.is_cpu else _GPU_PIXELS) // images[:, 0].numel()
    return max(min(room, _CPU_IMAGES // len(images)) if images.is_cpu else room, 1)


def _responses(target: Target, batches: Iterator[Tensor], at_once: int) -> Iterator[Response]:
    """The response to each batch, from passes over several."""
    while some := list(itertools.islice(batches, at_once)):
        joined = replace(target, labels=target.labels.repeat(len(some))).respond(torch.cat(some))
        yield from map(Response, *(part.chunk(len(some)) for part in joined))


def _variance_tuned(target: Target, count: int, reach: float) -> Rule:
    """The gradient, plus how far the mean gradient near the previous point lay from its own."""
    previous: tuple[Tensor, Response] | None = None

    def gradient(points: Tensor) -> Tensor:
        nonlocal previous
        if previous is None:
            previous = points, target.respond(points)
            return previous[1].gradient
        # Neighbours are drawn only once they are needed, so the last step pays for none.
        centre, earlier = previous
        draws = (centre + torch.empty_like(centre).uniform_(-reach, reach) for _ in range(count))
        responses = _responses(target, itertools.chain([points], draws), _batches_per_pass(points))
        here, near = next(responses), pooled(responses)
        previous = points, here
        # Each is the gradient of a logarithm, so its cross-entropy is its weight.
        losses = torch.stack([here.loss, near.loss - math.log(count), earlier.loss])
        now, around, before = map(per_image, losses.softmax(0).nan_to_num().to(points.dtype))
        return now * here.gradient + (around * near.gradient - before * earlier.gradient)

    return gradient


def vmi(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float,
    steps: int = 10,
    *,
    step_size: float | None = None,
    decay: float = 1.0,
    neighbours: int = 5,
    spread: float = 1.5,
) -> Tensor:
    """`mim` with variance tuning (Wang and He 2021).

    Each gradient is corrected by those at random points near the previous iterate. The points are
    drawn from torch's generator, and may lie outside [0, 1].

    Args:
        model: From images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The L∞ budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The number of gradient steps.
        step_size: In the units of `eps`. The default, 2.5 `eps` / `steps`, can cross the ball.
        decay: The share of the earlier gradients that each step keeps.
        neighbours: The number of random points at each step.
        spread: How far they may lie from the iterate, as a multiple of `eps`.

    Returns:
        Each image's last iterate, in [0, 1] and within `eps` of `images`.

    Raises:
        ValueError: For normalised images, a value out of range, or shapes that do not agree.
        TypeError: For images that are not float32 or float64.
    """
    check_count("neighbours", neighbours)
    check_amount("spread", spread)
    climb = Climb.of(model, images, labels, eps, steps, step_size)
    gradient = _variance_tuned(climb.target, neighbours, spread * eps)
    return climb.along(with_momentum(gradient, decay))
