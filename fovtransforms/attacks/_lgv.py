"""LGV (Gubri et al. 2022): each step attacks another snapshot from the vicinity of one model."""

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from .._utils.checks import check_choice, check_count
from ..models.state import evaluating
from ._pgd import bim, pgd
from .target import as_logits

BASES = ("bim", "pgd")


class _InTurn(nn.Module):
    """Each call gives the mean logits of the next few models. It holds none between calls."""

    def __init__(self, models: Sequence[nn.Module], order: Iterable[int], at_once: int) -> None:
        super().__init__()
        self.upcoming = (models[index] for index in itertools.cycle(order))
        self.at_once = at_once

    def forward(self, images: Tensor) -> Tensor:
        logits = []
        for model in itertools.islice(self.upcoming, self.at_once):
            with evaluating(model):
                logits.append(as_logits(model(images), len(images)))
        return torch.stack(logits).mean(0)


def lgv(
    models: Sequence[nn.Module] | nn.ModuleList,
    images: Tensor,
    labels: Tensor,
    eps: float = 4 / 255,
    steps: int = 50,
    *,
    base: str = "bim",
    step_size: float | None = None,
    per_step: int = 1,
    shuffle: bool = True,
    seeds: Sequence[int] | None = None,
) -> Tensor:
    """LGV (Gubri et al. 2022): `bim` or `pgd`, in which each step attacks the next of many models.

    After the last model it starts again with the first.

    Args:
        models: A list, or what `load_snapshots` returns. Each goes from images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The L∞ budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: The number of gradient steps.
        base: "bim" starts at the clean images, and "pgd" at random.
        step_size: A tenth of `eps` by default, or `eps` / `steps` if that is more.
        per_step: How many models' logits each step averages.
        shuffle: Draw the models' order from torch's CPU generator, once for this call.
        seeds: One for each image's start, which only "pgd" draws.

    Returns:
        Each image's last iterate, in [0, 1] and within `eps` of `images`.

    Raises:
        ValueError: For fewer models than `per_step`, normalised images, a value out of range, or
            shapes that do not agree.
        TypeError: For one model in place of a list, or images that are not float32 or float64.
    """
    if not isinstance(models, Sequence | nn.ModuleList) or isinstance(models, str):
        raise TypeError(
            f"models must be a list of models or load_snapshots(folder), not a "
            f"{type(models).__name__}"
        )
    check_count("steps", steps)
    check_count("per_step", per_step)
    if per_step > len(models):
        raise ValueError(f"Each step needs {per_step} of the models, but there are {len(models)}")
    check_choice("base", base, BASES)
    order = torch.randperm(len(models), device="cpu").tolist() if shuffle else range(len(models))
    surrogate = _InTurn(models, order, per_step)  # type: ignore[arg-type]
    step_size = eps / min(steps, 10) if step_size is None else step_size
    if base == "bim":
        return bim(surrogate, images, labels, eps, steps, step_size=step_size)
    return pgd(surrogate, images, labels, eps, steps, step_size=step_size, seeds=seeds)
