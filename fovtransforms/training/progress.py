"""How far a run has come."""

from dataclasses import dataclass, field, replace
from typing import Any

from .._utils.distributed import TrainingError


@dataclass
class Progress:
    """Checkpoints store these fields, so never rename one."""

    epochs: int
    steps_per_epoch: int  # which can change on resuming, as when an image has been deleted
    step: int = 0  # all that were taken
    epoch: int = 0  # those that are trained and validated
    batch: int = 0  # the steps since then
    scores: dict[str, float] = field(default_factory=dict)
    best_step: int = 0
    best_epoch: int = 0
    best_scores: dict[str, float] = field(default_factory=dict)
    log_bytes: int = 0

    def resumed_from(self, stored: dict[str, Any], may_extend: bool) -> "Progress":
        """Return the `stored` progress, towards this one's epochs."""
        steps = self.steps_per_epoch
        if "epoch" not in stored:  # Up to 0.2.0, steps alone were counted.
            epoch, batch = divmod(stored["step"], steps)
            stored |= {"epoch": epoch, "batch": batch, "best_epoch": stored["best_step"] // steps}
        old = replace(self, **stored)
        if self.epochs < (planned := max(old.epochs, old.current_epoch)):
            raise TrainingError(
                f"This run has {planned} epochs. It can be given more, but not {self.epochs}"
            )
        if self.epochs > planned and not may_extend:
            raise TrainingError(f"This run has {planned} epochs, and may not be given more")
        return replace(old, epochs=self.epochs, steps_per_epoch=steps, batch=min(old.batch, steps))

    @property
    def current_epoch(self) -> int:
        """The epoch of the latest step, from 1."""
        return self.epoch + (self.batch > 0)

    @property
    def position(self) -> int:
        """The steps of the schedule that are behind it."""
        return self.epoch * self.steps_per_epoch + self.batch

    @property
    def steps_left(self) -> int:
        return self.epochs * self.steps_per_epoch - self.position

    @property
    def finished(self) -> bool:
        return self.epoch == self.epochs
