"""What is measured on one batch. Each measure returns named columns, with a row for each image."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ... import attacks
from ..._utils.digests import digest
from ...attacks.ball import Ball
from ...attacks.target import Target
from ...models import Falcon
from ...models.active.search import Search
from ..certification import certify
from ..identity import model_digest
from ..protocol import Protocol
from .prepared_model import is_foveated
from .resizing import bare, framed_like, seen_by
from .vicinity import Vicinity

ORACLE_SIDE = 7

Columns = dict[str, Tensor]
Searches = dict[str, Search]


class Batch(NamedTuple):
    images: Tensor  # float in [0, 1]
    labels: Tensor
    seeds: Tensor  # on the CPU; each depends on its image's id and the protocol's seed alone
    searches: Searches | None = None  # where FALcons that see these images share theirs

    def select(self, rows: Tensor) -> "Batch":
        return Batch(self.images[rows], self.labels[rows], self.seeds[rows.cpu()])


Measure = Callable[[Batch], Columns]


def oracle_grid(height: int, width: int) -> Tensor:
    """The oracle's points (x, y), `[49, 2]` by rows, from the first pixel to the last."""
    steps = torch.arange(ORACLE_SIDE)
    rows, columns = (steps * (side - 1) // (ORACLE_SIDE - 1) for side in (height, width))
    return torch.cartesian_prod(rows, columns).flip(1).float()


def _checked(logits: Tensor, target: Target) -> Tensor:
    if not isinstance(logits, Tensor) or logits.ndim != 2:
        raise ValueError(f"A {type(target.model).__name__} does not give [B, classes] logits")
    if logits.isnan().any():
        raise ValueError("The model's logits are NaN")
    if (label := int(target.labels.max())) >= logits.shape[1]:
        raise ValueError(f"The data has label {label}, but the model {logits.shape[1]} outputs")
    return logits


@dataclass(frozen=True)
class Measures:
    """A prepared model under a protocol with at most one budget. `random` is what it was found."""

    model: nn.Module
    protocol: Protocol
    random: bool = False

    def accuracy(self, batch: Batch) -> Columns:
        if self.protocol.fixations != "oracle":
            return self.score(batch, self.fixations(batch.images))
        seen = seen_by(self.model, batch.images)
        points = oracle_grid(*seen.shape[-2:]).to(seen.device)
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
        model = bare(self.model)
        if self.protocol.attack and self.protocol.freeze_fixations and is_foveated(model):
            return model.policy(seen_by(self.model, images))
        return None

    @cached_property
    def attacked_model(self) -> nn.Module:
        if not self.protocol.straight_through:
            return self.model
        return framed_like(self.model, attacks.straight_through(bare(self.model)))

    @cached_property
    def _search_key(self) -> str:
        """Equal for FALcons that differ only in their ventral classifiers."""
        model: Any = bare(self.model)
        finder = framed_like(self.model, nn.ModuleList([model.normalise, model.dorsal]))
        config = replace(model.config, ventral=None, ventral_size=None)
        return digest(model_digest(finder), repr(config))

    def score(self, batch: Batch, fixations: Tensor | None) -> Columns:
        """Classify the batch at these fixations, after the attack if there is one."""
        target = Target.of(self.model, batch.images, batch.labels, fixations)
        columns = self._classify(target, batch.images, batch.searches)
        if not self.protocol.attack:
            return columns

        if self.protocol.attack != "adaptive":
            columns.pop("any_correct", None)  # The others aim at Top alone.
        # A random model's mistake may be luck, so all of its images are attacked, and then
        # scored on a draw that the attack has not seen.
        rows = (columns.get("any_correct", columns["correct"]) | self.random).nonzero()[:, 0]
        columns["distance"] = batch.images.new_zeros(len(batch.images))
        if len(rows):
            target, chosen = target.select(rows), batch.select(rows)
            adversarial, distances = self.attack(chosen, target.fixations)
            attacked = self._classify(target, adversarial) | {"distance": distances}
            for name, column in columns.items():
                column[rows] = attacked[name]
        return columns

    def _classify(
        self, target: Target, images: Tensor, searches: Searches | None = None
    ) -> Columns:
        model = bare(self.model)
        # `predict` would skip whatever a subclass or a hook adds to the forward pass.
        if type(model) is Falcon and not (model._forward_hooks or model._forward_pre_hooks):
            logits, more = self._foveate(
                model, seen_by(self.model, images), target.labels, searches
            )
        else:
            logits, more = target.logits(images), {}
        predictions = _checked(logits, target).argmax(1)
        if self.protocol.diagnostics:
            more["confidence"] = logits.float().softmax(1).amax(1)
        return {"prediction": predictions, "correct": predictions == target.labels} | more

    def _foveate(
        self, model: Falcon, images: Tensor, labels: Tensor, searches: Searches | None
    ) -> tuple[Tensor, Columns]:
        """Top's logits, and FALcon's other columns, from one search."""
        key, searches = ("", {}) if searches is None else (self._search_key, searches)
        if key not in searches:
            searches[key] = model.locate(images)
        seen = model.predict(images, located=searches[key])
        columns = {"any_correct": seen.any_bound(labels)}
        if self.protocol.diagnostics:
            each = model.predict(images, all_survivors=True, located=searches[key])
            right = (each.labels == labels[:, None]) & ~each.fallback[:, None]
            columns["potential_points"] = each.search.survived.sum(1)
            columns["right_points"] = right.sum(1)
        return seen.logits, columns

    def attack(
        self, batch: Batch, fixations: Tensor | None = None, transfer: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the attacked images, and how far each was moved."""
        protocol, eps = self.protocol, self.protocol.budgets[0]
        attack: Any = getattr(attacks, str(protocol.attack), None)
        model: Any = self.attacked_model
        if isinstance(vicinity := bare(model), Vicinity):
            attack = partial(attacks.lgv, base=str(protocol.attack).removeprefix("lgv_"))
            model = vicinity.members(partial(framed_like, model))
        offered: dict[str, Any] = {
            "norm": protocol.norm,
            "eot": protocol.eot,
            "step_size": protocol.step_size,
            "queries": protocol.queries,
            "fixations": fixations,
            "seeds": batch.seeds.tolist(),
            "stop_early": not self.random,
            "last_mistake": transfer,
        }
        taken = inspect.signature(attack).parameters
        options = {name: offered[name] for name in taken if offered.get(name) is not None}
        if refused := protocol.changes().keys() & {"norm", "eot"} - options.keys():
            name = min(refused)
            raise ValueError(f"The attack {protocol.attack} cannot take {name}={offered[name]}")
        found = attack(model, batch.images, batch.labels, eps, protocol.steps, **options)
        return found, Ball(batch.images, eps, protocol.norm).length(found - batch.images)
