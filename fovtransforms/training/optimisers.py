"""Optimisers and one-cycle schedules: the R-Blur paper's, and those for fine-tuning."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from torch import nn, optim

from .._utils.checks import check_amount, check_choice, require_positive

Optimiser = Literal["sgd", "adam", "adamw"]
Schedule = Literal["linear", "cosine", "one-cycle"]


@dataclass(frozen=True)
class Optimisation:
    """How weights are updated: an optimiser, and a learning rate that rises and then falls.

    Attributes:
        optimiser: "sgd", with Nesterov momentum; "adam"; or "adamw", which does not decay biases
            and norms.
        batch_size: Images in a step, over all ranks.
        epochs: Passes over the training images.
        lr: The learning rate at its peak.
        schedule: "linear", straight up and down; "one-cycle", up and down along cosines; or
            "cosine", which comes back down as fast as it rose, and then decays slowly.
        warm_up: The share of the steps before the peak, between 0 and 1.
        weight_decay: As the optimiser of that name takes it.

    Raises:
        ValueError: For a value outside the above, or a count or a rate that is not above 0.
    """

    optimiser: Optimiser
    batch_size: int
    epochs: int
    lr: float
    schedule: Schedule
    warm_up: float
    weight_decay: float

    def __post_init__(self) -> None:
        require_positive(self, "batch_size", "epochs", "lr", "warm_up")
        check_choice("optimiser", self.optimiser, get_args(Optimiser))
        check_choice("schedule", self.schedule, get_args(Schedule))
        check_amount("weight_decay", self.weight_decay)
        if self.warm_up >= 1:
            raise ValueError(f"warm_up is a share of the steps, such as 0.1, not {self.warm_up}")

    def build(
        self, parameters: Iterable[nn.Parameter], steps_per_epoch: int
    ) -> optim.lr_scheduler.LRScheduler:
        """Make the optimiser and its schedule. Momentum cycles against the rate.

        Args:
            parameters: The model's. Those that require no gradient are left out.
            steps_per_epoch: The loader's length.

        Returns:
            The scheduler, for `Engine`. Its `.optimizer` is the optimiser.
        """
        optimiser = self._optimiser([weight for weight in parameters if weight.requires_grad])
        steps = self.epochs * steps_per_epoch
        cosine = self.schedule == "cosine"
        return optim.lr_scheduler.OneCycleLR(
            optimiser,
            self.lr,
            steps,
            # torch divides by zero if the warm-up is exactly one step.
            pct_start=self.warm_up + (1e-9 if self.warm_up * steps == 1 else 0),
            anneal_strategy="linear" if self.schedule == "linear" else "cos",
            div_factor=10 if cosine else 25,
            three_phase=cosine,
        )

    def _optimiser(self, weights: list[nn.Parameter]) -> optim.Optimizer:
        if self.optimiser == "sgd":
            return optim.SGD(weights, self.lr, 0.9, weight_decay=self.weight_decay, nesterov=True)
        if self.optimiser == "adam":
            return optim.Adam(weights, self.lr, weight_decay=self.weight_decay)
        decayed = {"params": [w for w in weights if w.ndim > 1], "weight_decay": self.weight_decay}
        spared = {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0}
        return optim.AdamW([decayed, spared], self.lr)
