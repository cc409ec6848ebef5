"""The R-Blur paper's optimisers and one-cycle schedules."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import nn, optim

from .._utils.checks import check_choice, require_positive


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
        require_positive(self, "batch_size", "epochs", "lr", "warm_up")
        check_choice("optimiser", self.optimiser, ("sgd", "adam"))
        check_choice("schedule", self.schedule, ("linear", "cosine"))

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
