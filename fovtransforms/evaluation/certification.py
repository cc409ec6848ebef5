"""CERTIFY: a provable L2 radius by randomised smoothing (Cohen et al. 2019)."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._utils.checks import check_amount, check_count
from .._utils.extras import require
from ..attacks.ball import check_pixels
from ..attacks.target import as_logits, check_labels
from ..models.state import evaluating

ABSTAIN = -1
_SELECTION_DRAWS = 100
_FEWEST_DRAWS = 64  # before the first look at the votes
_GIVING_UP = 0.01  # the chance, at each look, of giving up on a radius that is within reach


class Certificates(NamedTuple):
    predictions: Tensor  # int64 [B]; -1 where it abstains
    radii: Tensor  # float64 [B]; 0 where nothing is certified


@torch.no_grad()
def certify(
    model: nn.Module,
    images: Tensor,
    sigma: float,
    samples: int = 100_000,
    *,
    labels: Tensor | None = None,
    radii: Sequence[float] | None = None,
    alpha: float = 0.001,
    batch_size: int = 256,
) -> Certificates:
    """Certify the majority vote of `model` under Gaussian noise (Cohen et al. 2019).

    With probability 1 − `alpha`, no change to an image within its L2 radius alters that vote. 100
    draws pick the class, and further draws bound its probability. The noise comes from torch's
    generator, and is not clipped.

    Args:
        model: From images to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        sigma: The noise's standard deviation, in units of [0, 1] pixels.
        samples: The most draws that bound each image's probability.
        labels: `[B]` class indices. An image whose class comes out wrong takes no more draws, and
            has radius 0.
        radii: Stop once the image is certified at each of these, or plainly cannot be. The votes
            are looked at each time that the draws double. The last look has half of `alpha`, and
            the others share the rest, so the guarantee holds wherever it stops. The radius that is
            returned is then valid, but may be well under what all the draws would give.
        alpha: The probability that an image's certificate is wrong.
        batch_size: The noisy copies in each pass.

    Returns:
        A named pair. `predictions` is int64 `[B]`, with -1 where it abstains. `radii` is float64
        `[B]`, in units of [0, 1] pixels, with 0 where nothing is certified.

    Raises:
        ValueError: For normalised images, NaN logits, or a value out of range.
    """
    check_pixels(images)
    check_count("samples", samples)
    check_count("batch_size", batch_size)
    if not (0 < sigma < math.inf and 0 < alpha < 1):
        raise ValueError(f"sigma must be positive and alpha in (0, 1), not {sigma} and {alpha}")
    if labels is not None:
        check_labels(labels, len(images))
    special = require("scipy.special", "evaluate")
    needed = [0.5]
    for radius in () if radii is None else radii:
        check_amount("A radius", radius)
        needed.append(special.ndtr(radius / sigma))
    looks = {samples: alpha} if radii is None else _looks(samples, alpha)

    predictions = torch.full([len(images)], ABSTAIN, device=images.device)
    place = "cpu" if images.is_mps else images.device  # Apple's GPUs have no float64.
    certified = torch.zeros(len(images), dtype=torch.float64, device=place)
    with evaluating(model):
        for row, image in enumerate(images):
            vote = partial(_votes, model, image, sigma, batch_size)
            choice = int(vote(_SELECTION_DRAWS).argmax())
            if labels is not None and choice != labels[row]:
                predictions[row] = choice
            elif (probability := _bound_probability(vote, choice, looks, needed)) >= 0.5:
                predictions[row], certified[row] = choice, sigma * special.ndtri(probability)
    return Certificates(predictions, certified)


def _looks(samples: int, alpha: float) -> dict[int, float]:
    """The counts of draws at which the votes are looked at, each with its share of `alpha`."""
    halvings = max(samples // _FEWEST_DRAWS, 1).bit_length() - 1
    early = {samples >> times: alpha / 2 / halvings for times in range(halvings, 0, -1)}
    return early | {samples: alpha / 2 if early else alpha}


def _bound_probability(
    vote: Callable[[int], Tensor], choice: int, looks: dict[int, float], needed: list[float]
) -> float:
    """A lower bound on the probability of `choice`, which settles each of `needed` if it can."""
    most, last_alpha = max(looks.items())
    bound, wins, done = 0.0, 0, 0
    for draws, alpha in looks.items():
        wins, done = wins + int(vote(draws - done)[choice]), draws
        bound = max(bound, _lower_bound(wins, draws, alpha))
        hoped_rate = 1 - _lower_bound(draws - wins, draws, _GIVING_UP)
        reach = _lower_bound(wins + hoped_rate * (most - draws), most, last_alpha)
        if not any(bound < probability <= reach for probability in needed):
            break
    return bound


def _lower_bound(wins: float, draws: int, alpha: float) -> float:
    """Clopper and Pearson's: a quantile of the beta distribution."""
    special = require("scipy.special", "evaluate")
    return float(special.betaincinv(wins, draws - wins + 1, alpha)) if wins else 0.0


def _votes(model: nn.Module, image: Tensor, sigma: float, batch_size: int, draws: int) -> Tensor:
    votes = image.new_zeros([], dtype=torch.int64)
    for done in range(0, draws, batch_size):
        noisy = image.new_empty(min(batch_size, draws - done), *image.shape)
        logits = as_logits(model(noisy.normal_(0, sigma).add_(image)), len(noisy))
        peaks, winners = logits.max(1, keepdim=True)
        # Unlike bincount, this does not wait for a GPU.
        classes = torch.arange(logits.shape[1], device=logits.device)
        votes = votes + ((winners == classes) & peaks.isfinite()).sum(0)
    if votes.sum() < draws:
        raise ValueError("The model's logits are NaN or infinite under the noise")
    return votes
