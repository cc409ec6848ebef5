"""AutoAttack (Croce and Hein 2020), run by `pyautoattack` and kept from its side effects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .._utils.checks import check_count
from .._utils.extras import require
from ..models.state import evaluating, own_random_state
from ._apgd import apgd, window_rule
from .ball import Ball, per_image
from .target import Target

# The DLR loss reads the third and fourth largest logits.
_FEWEST_CLASSES = {"apgd-dlr": 3, "apgd-t": 4}
_MOST_TARGETS = 9


@contextmanager
def _without_weight_gradients(model: nn.Module) -> Iterator[None]:
    learning = [weight for weight in model.parameters() if weight.requires_grad]
    try:
        for weight in learning:
            weight.requires_grad_(False)
        yield
    finally:
        for weight in learning:
            weight.requires_grad_(True)


def autoattack(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float,
    steps: int = 100,
    *,
    norm: str = "linf",
    queries: int = 5000,
    eot: int = 1,
    fixations: Tensor | None = None,
) -> Tensor:
    """The standard AutoAttack (Croce and Hein 2020): APGD, targeted APGD, targeted FAB and Square.

    A stage that needs more classes than the model has is left out. The seed is one draw from
    torch's generator.

    Args:
        model: From images in [0, 1] to logits.
        images: `[B, C, H, W]`, float in [0, 1].
        labels: `[B]` class indices.
        eps: The budget, in units of [0, 1] pixels: 8 levels of 255 are `8 / 255`.
        steps: Of each of the first three stages. Only the default is standard.
        norm: "linf" or "l2".
        queries: Of Square. Only the default is standard.
        eot: The passes that each gradient averages. Over 1, it runs the version for random models,
            APGD on two losses, and keeps the result of `apgd` wherever its mean loss is higher.
        fixations: `[B, K, 2]` or `[1, K, 2]` points in pixels, to attack
            `model(images, fixations)`. By default the model looks anew at each step.

    Returns:
        Images in [0, 1] and within `eps` of `images`. Unless `eot` is over 1, an image that
        survives comes back clean.

    Raises:
        ValueError: For normalised images, a value out of range, or shapes that do not agree.
        TypeError: For images that are not float32 or float64.
        ImportError: Without `pyautoattack`, which the extra "evaluate" installs.
    """
    check_count("steps", steps)
    check_count("queries", queries)
    ball, target = Ball.around(images, eps, norm), Target.of(model, images, labels, fixations, eot)
    if not eps or not len(images):
        return ball.centre.clone()
    seed = int(torch.randint(1 << 31, [], device="cpu"))
    # The library drops images without saying which, so those with their own fixations go alone.
    shared = target.fixations is None or bool((target.fixations == target.fixations[0]).all())
    groups = [slice(None)] if shared else [slice(row, row + 1) for row in range(len(images))]
    with own_random_state(), evaluating(model), _without_weight_gradients(model):
        found = [
            _run_library(target.select(rows), ball.select(rows), steps, queries, seed)
            for rows in groups
        ]
        if eot == 1:
            return torch.cat(found)
        # The library gives up on an image at one lucky mistake, so it gets a rival that does not.
        options: dict[str, Any] = {"norm": norm, "eot": eot, "fixations": fixations}
        ours = apgd(model, images, labels, eps, steps, stop_early=False, **options)
        rivals = torch.cat(found), ours
        losses = [target.respond(points, differentiate=False).loss for points in rivals]
        return torch.where(per_image(losses[0] > losses[1]), *rivals)


def _run_library(target: Target, ball: Ball, steps: int, queries: int, seed: int) -> Tensor:
    first = target.select(slice(1))

    def logits(images: Tensor) -> Tensor:
        values = first.logits(images)
        # The library fails on logits that have no gradient, and Square needs none.
        return values + 0 * images.sum() if images.requires_grad else values

    images = ball.centre.contiguous()
    with torch.no_grad():
        classes = logits(images[:1]).shape[1]
    attack = require("pyautoattack", "evaluate").AutoAttack(
        logits,
        eps=ball.eps,
        norm=ball.norm.capitalize(),
        version="standard" if target.eot == 1 else "rand",
        seed=seed,
        device=images.device,
    )
    attack.attacks_to_run = [
        name for name in attack.attacks_to_run if classes >= _FEWEST_CLASSES.get(name, 0)
    ]
    attack.apgd.eot_iter, attack.square.n_queries = target.eot, queries
    for stage in (attack.apgd, attack.apgd_targeted, attack.fab):
        stage.n_iter, stage.n_target_classes = steps, min(_MOST_TARGETS, classes - 1)
    for stage in (attack.apgd, attack.apgd_targeted):
        stage.n_iter_2, stage.n_iter_min, stage.size_decr = window_rule(steps)
    found, _ = attack.run_standard_evaluation(images, target.labels, batch_size=len(images))
    return torch.empty_like(ball.centre).copy_(ball.project(found.detach()))
