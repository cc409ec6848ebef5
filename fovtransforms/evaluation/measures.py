"""What is measured on one batch. Each measure returns named columns, with a row for each image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import attacks
from ..attacks.ball import Ball
from ..attacks.target import Target
from .certification import certify
from .protocol import Protocol
from .subjects import is_foveated

ORACLE_SIDE = 7

Columns = dict[str, Tensor]


class Batch(NamedTuple):
    images: Tensor  # float in [0, 1]
    labels: Tensor
    seeds: Tensor  # on the CPU; each depends on its image's id and the protocol's seed alone

    def select(self, rows: Tensor) -> "Batch":
        return Batch(self.images[rows], self.labels[rows], self.seeds[rows.cpu()])


Measure = Callable[[Batch], Columns]


def oracle_grid(height: int, width: int) -> Tensor:
    """The oracle's points (x, y), `[49, 2]` by rows, from the first pixel to the last."""
    steps = torch.arange(ORACLE_SIDE)
    rows, columns = (steps * (side - 1) // (ORACLE_SIDE - 1) for side in (height, width))
    return torch.cartesian_prod(rows, columns).flip(1).float()


def predict(target: Target, images: Tensor) -> Tensor:
    logits = target.logits(images)
    if not isinstance(logits, Tensor) or logits.ndim != 2:
        raise ValueError(f"A {type(target.model).__name__} does not give [B, classes] logits")
    if logits.isnan().any():
        raise ValueError("The model's logits are NaN")
    if (label := int(target.labels.max())) >= logits.shape[1]:
        raise ValueError(f"The data has label {label}, but the model {logits.shape[1]} outputs")
    return logits.argmax(1)


@dataclass(frozen=True)
class Measures:
    """A prepared model under a protocol with at most one budget. `random` is what it was found."""

    model: nn.Module
    protocol: Protocol
    random: bool = False

    def accuracy(self, batch: Batch) -> Columns:
        if self.protocol.fixations != "oracle":
            return self.score(batch, self.fixations(batch.images))
        points = oracle_grid(*batch.images.shape[-2:]).to(batch.images.device)
        each = [self.score(batch, point[None, None]) for point in points]
        columns = {name: torch.stack([one[name] for one in each], 1) for name in each[0]}
        # The label picks a point that is right, and failing that the centre.
        hits = columns["correct"]
        chosen = torch.where(hits.any(1), hits.byte().argmax(1), len(points) // 2)[:, None]
        columns = {name: column.gather(1, chosen)[:, 0] for name, column in columns.items()}
        return columns | {"fixation_correct": hits}

    def certificates(self, batch: Batch, batch_size: int) -> Columns:
        protocol = self.protocol
        assert protocol.certify_sigma is not None
        predictions, radii = certify(
            self.model,
            batch.images,
            protocol.certify_sigma,
            protocol.certify_samples,
            alpha=protocol.certify_alpha,
            batch_size=batch_size,
        )
        return {"prediction": predictions, "correct": predictions == batch.labels, "radius": radii}

    def fixations(self, images: Tensor) -> Tensor | None:
        """The points to hold during an attack; None lets the model choose."""
        if self.protocol.attack and self.protocol.freeze_fixations and is_foveated(self.model):
            return self.model.policy(images)
        return None

    @cached_property
    def attacked_model(self) -> nn.Module:
        through = self.protocol.straight_through
        return attacks.straight_through(self.model) if through else self.model

    def score(self, batch: Batch, fixations: Tensor | None) -> Columns:
        """Classify the batch at these fixations, after the attack if there is one."""
        target = Target.of(self.model, batch.images, batch.labels, fixations)
        predictions = predict(target, batch.images)
        if not self.protocol.attack:
            return {"prediction": predictions, "correct": predictions == batch.labels}

        # A random model's mistake may be luck, so all of its images are attacked, and then
        # scored on a draw that the attack has not seen.
        rows = ((predictions == batch.labels) | self.random).nonzero()[:, 0]
        distances = batch.images.new_zeros(len(predictions))
        if len(rows):
            target, chosen = target.select(rows), batch.select(rows)
            ball = Ball(chosen.images, self.protocol.budgets[0], self.protocol.norm)
            adversarial = self._attack(chosen, target.fixations)
            predictions[rows] = predict(target, adversarial)
            distances[rows] = ball.length(adversarial - chosen.images)
        correct = predictions == batch.labels
        return {"prediction": predictions, "correct": correct, "distance": distances}

    def _attack(self, batch: Batch, fixations: Tensor | None) -> Tensor:
        protocol, seeds = self.protocol, batch.seeds.tolist()
        own_options: dict[Any, dict[str, Any]] = {
            "apgd": {"seeds": seeds, "stop_early": not self.random},
            "pgd": {"seeds": seeds},
            "autoattack": {"queries": protocol.queries},
        }
        return getattr(attacks, str(protocol.attack))(
            self.attacked_model,
            batch.images,
            batch.labels,
            protocol.budgets[0],
            protocol.steps,
            norm=protocol.norm,
            eot=protocol.eot,
            fixations=fixations,
            **own_options[protocol.attack],
        )
