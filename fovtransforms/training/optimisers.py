"""The R-Blur paper's optimisers and one-cycle schedules."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from torch import nn, optim


@dataclass(frozen=True)
class Optimisation:
    """How weights are updated."""

    optimiser: str  # "sgd", with Nesterov momentum, or "adam"
    batch_size: int  # over all ranks
    epochs: int
    lr: float  # at its peak
    schedule: str  # "linear", or "cosine" in three phases
    warm_up: float  # the share of steps before the peak
    weight_decay: float

    def __post_init__(self) -> None:
        for name in ("batch_size", "epochs", "lr", "warm_up"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be finite and above 0, not {getattr(self, name)}")
        if self.optimiser not in ("sgd", "adam"):
            raise ValueError(f"optimiser must be 'sgd' or 'adam', not {self.optimiser!r}")
        if self.schedule not in ("linear", "cosine"):
            raise ValueError(f"schedule must be 'linear' or 'cosine', not {self.schedule!r}")

    def build(
        self, parameters: Iterable[nn.Parameter], steps_per_epoch: int
    ) -> optim.lr_scheduler.LRScheduler:
        """Return the schedule, with its `.optimizer`. Momentum cycles against the rate."""
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        optimiser = (
            optim.SGD(trained, self.lr, 0.9, weight_decay=self.weight_decay, nesterov=True)
            if self.optimiser == "sgd"
            else optim.Adam(trained, self.lr, weight_decay=self.weight_decay)
        )
        steps = self.epochs * steps_per_epoch
        cosine = self.schedule == "cosine"
        return optim.lr_scheduler.OneCycleLR(
            optimiser,
            self.lr,
            steps,
            # torch divides by zero if the warm-up is exactly one step.
            pct_start=self.warm_up + (1e-9 if self.warm_up * steps == 1 else 0),
            anneal_strategy="cos" if cosine else "linear",
            div_factor=10 if cosine else 25,
            three_phase=cosine,
        )
