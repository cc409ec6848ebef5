"""Running a protocol's attack on one batch."""

import torch
from torch import Tensor

from ...attacks.ball import Ball
from ...models import Falcon, GFNet
from ..protocol import AttackFunction, Protocol
from .images import Batch
from .prepared_model import PreparedModel
from .session import computing_in

_ROUNDING = 1e-6  # in each pixel


def attack(
    model: PreparedModel,
    protocol: Protocol,
    batch: Batch,
    fixations: Tensor | None = None,
    *,
    random: bool = False,
    transfer: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the images attacked at the protocol's one budget, and how far each was moved."""
    [eps], row = protocol.budgets, protocol.known_attack
    ball = Ball(batch.images, eps, protocol.norm)
    with computing_in(protocol.precision, batch.images.device):
        if callable(protocol.attack):
            found = _run_users(protocol.attack, model, batch, ball)
        else:
            assert row is not None
            is_bare = isinstance(model.network, Falcon | GFNet)
            offered = {
                "norm": protocol.norm,
                "eot": protocol.eot,
                "step_size": protocol.step_size,
                "queries": protocol.queries,
                "fixations": fixations,
                "seeds": batch.seeds.tolist(),
                "stop_early": not random,
                "last_mistake": transfer,
                "preprocess": model.scored.resize if is_bare else None,
            }
            options = {name: offered[name] for name in row.options}
            target = model.attacked if row.takes_snapshots else model.attacked[0]
            found = row.function(target, batch.images, batch.labels, eps, protocol.steps, **options)
    return found, ball.length(found - batch.images)


def _run_users(function: AttackFunction, model: PreparedModel, batch: Batch, ball: Ball) -> Tensor:
    """Run a user's attack, and hold it to the budget."""
    with torch.enable_grad():
        found = function(model.attacked[0], batch.images.clone(), batch.labels.clone(), ball.eps)
    if not isinstance(found, Tensor) or found.shape != batch.images.shape:
        given = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
        raise ValueError(f"Your attack must return images {list(batch.images.shape)}, not {given}")
    found = found.detach().to(batch.images)
    low, high = map(float, found.aminmax())
    if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
        raise ValueError(f"Your attack's images must be in [0, 1], not {low:.3g} to {high:.3g}")
    inside = ball.project(found)
    if (found - inside).abs().max() > _ROUNDING:
        distance = float(ball.length(found - batch.images).max())
        raise ValueError(
            f"Your attack moved an image by {distance:.6g} in {ball.norm}, over the budget of "
            f"{ball.eps:.6g}"
        )
    return inside
