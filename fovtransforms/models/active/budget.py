"""Exit thresholds that keep GFNet's mean cost within a budget."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from .gfnet import GFNet

_NEVER, _ALWAYS = 1e8, -1e8


@torch.no_grad()
def calibrate(
    model: GFNet, batches: Iterable[Sequence[Tensor]], budget: float, margin: float = 3.0
) -> tuple[float, ...]:
    """Find the thresholds at which a GFNet exits early enough to meet a budget.

    The budget bounds the expected cost of images like those in `batches`. The mean over any one set
    of them scatters around that, the more widely the smaller the set is.

    Args:
        model: In evaluation mode.
        batches: Tuples that start with held-out images `[B, 3, H, W]`, on the model's device.
            Labels are not used.
        budget: The mean number of multiply-adds for an image, as `GFNet.costs` counts them.
        margin: By how many standard errors the cost of these images stays under the budget. With
            3, the expected cost exceeds it in about one calibration of a thousand.

    Returns:
        A threshold for each step but the last, for `GFNetConfig.exit_thresholds`.

    Raises:
        ValueError: If the budget is less than a glance costs, the model is in training mode, or
            there are under two images.
    """
    costs = model.costs()
    if not budget >= costs[0]:
        raise ValueError(f"The budget {budget:g} is under a glance's {costs[0]:,} multiply-adds")
    if model.training:
        raise ValueError("Call .eval() before calibrating")
    rows = [model.predict(images, exit_thresholds=()).confidences for images, *_ in batches]
    if sum(map(len, rows)) < 2:
        raise ValueError("Calibration needs at least two images")
    return thresholds_for_budget(torch.cat(rows).cpu(), costs, budget, margin)


def thresholds_for_budget(
    confidences: Tensor, costs: Sequence[int], budget: float, margin: float
) -> tuple[float, ...]:
    """Bisect the ratio of `thresholds_for_ratio` for the dearest thresholds within the budget."""
    if budget >= costs[-1]:
        return (_NEVER,) * (len(costs) - 1)
    # Under a low budget few images go far, and a sample that lacks them understates both the mean
    # and its error. So, as in Agresti and Coull's interval, some imaginary ones are counted too.
    imaginary = torch.full((round(margin**2 / 4),), len(costs) - 1)
    best, low, high = (_ALWAYS,) * (len(costs) - 1), 1e-6, 1e6
    for _ in range(40):
        ratio = math.sqrt(low * high)
        thresholds, exits = thresholds_for_ratio(confidences, ratio)
        spent = torch.tensor(costs, dtype=torch.float64)[torch.cat([exits, imaginary])]
        if spent.mean() + margin * spent.std() / math.sqrt(len(spent)) <= budget:
            best, low = thresholds, ratio
        else:
            high = ratio
    return best


def thresholds_for_ratio(confidences: Tensor, ratio: float) -> tuple[tuple[float, ...], Tensor]:
    """Set thresholds so that each step sees off `ratio` times as many images as the one before.

    `confidences` are `[N, T]`. Returns T − 1 thresholds, and the step `[N]` at which each image
    then exits, counted from 0.
    """
    count, steps = confidences.shape
    shares = (torch.arange(steps, dtype=torch.float64) * math.log(ratio)).softmax(0)
    exits, thresholds = torch.full((count,), steps - 1), []
    for step in range(steps - 1):
        running, rank = exits == steps - 1, math.floor(count * shares[step])
        ranked = confidences[running, step].sort(descending=True).values
        thresholds.append(float(ranked[rank - 1]) if 0 < rank <= len(ranked) else _NEVER)
        exits[running & (confidences[:, step] >= thresholds[-1])] = step
    return tuple(thresholds), exits
