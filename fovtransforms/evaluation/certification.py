"""CERTIFY: a provable L2 radius by randomised smoothing (Cohen et al. 2019)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._utils.checks import check_count
from .._utils.extras import require
from ..attacks.ball import check_pixels
from ..models.state import evaluating

ABSTAIN = -1
_SELECTION_DRAWS = 100


class Certificates(NamedTuple):
    predictions: Tensor  # int64 [B]; -1 where it abstains
    radii: Tensor  # float64 [B]; 0 where it abstains


@torch.no_grad()
def certify(
    model: nn.Module,
    images: Tensor,
    sigma: float,
    samples: int = 100_000,
    *,
    alpha: float = 0.001,
    batch_size: int = 256,
) -> Certificates:
    """Certify the majority vote of `model` under unclipped Gaussian noise of deviation `sigma`.

    With probability 1 − `alpha`, no change to an image within its L2 radius alters that vote. 100
    draws pick the class, and `samples` more bound its probability. They come from torch's
    generator, `batch_size` at a time, and only their counts are kept.

    `images` are `[B, C, H, W]`, float in [0, 1]; a ValueError if they are normalised.
    """
    check_pixels(images)
    check_count("samples", samples)
    check_count("batch_size", batch_size)
    if not (0 < sigma < math.inf and 0 < alpha < 1):
        raise ValueError(f"sigma must be positive and alpha in (0, 1), not {sigma} and {alpha}")
    special = require("scipy.special", "evaluate")
    predictions = torch.full([len(images)], ABSTAIN, device=images.device)
    radii = torch.zeros_like(predictions, dtype=torch.float64)
    with evaluating(model):
        for row, image in enumerate(images):
            choice = _votes(model, image, sigma, _SELECTION_DRAWS, batch_size).argmax()
            wins = int(_votes(model, image, sigma, samples, batch_size)[choice])
            # Clopper and Pearson's lower bound: a quantile of the beta distribution.
            probability = special.betaincinv(wins, samples - wins + 1, alpha) if wins else 0.0
            if probability >= 0.5:
                predictions[row], radii[row] = choice, sigma * float(special.ndtri(probability))
    return Certificates(predictions, radii)


def _votes(model: nn.Module, image: Tensor, sigma: float, draws: int, batch_size: int) -> Tensor:
    votes = image.new_zeros([], dtype=torch.int64)
    for done in range(0, draws, batch_size):
        noisy = image.new_empty(min(batch_size, draws - done), *image.shape)
        logits = model(noisy.normal_(0, sigma).add_(image))
        # Unlike bincount, this does not wait for a GPU.
        classes = torch.arange(logits.shape[1], device=logits.device)
        votes = votes + (logits.argmax(1, keepdim=True) == classes).sum(0)
    return votes
