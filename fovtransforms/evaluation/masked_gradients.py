"""The masked-gradient check: signs that an attack failed for a reason other than robustness."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import torch
from torch import nn

from ..attacks.target import Target
from .engine.scoring import Batch, Columns, Measures
from .protocol import DEFAULT_STEPS
from .results import Finding, Records

RANDOMNESS_IMAGES = 8
GRADIENT_IMAGES = 64
EOT_IF_RANDOM = 10

_REPEATS = 4
_ROUNDING = 1e-4  # of the spread of the logits; some GPU kernels do not repeat to the last bit
_LARGE_EPS = 0.5  # in every pixel: enough to turn any image into flat grey
_ROUNDS_TO_ZERO = math.log(torch.finfo(torch.float32).eps / 2)
_SATURATED_SHARE = 0.5
_LUCKY_SHARE = 0.1  # of a random model's images may be right by chance under any attack
_SIGNIFICANT_Z = 2.33  # one-sided, at 1%


def probe_randomness(model: nn.Module, batch: Batch) -> Columns:
    """Whether each image's logits change from call to call."""
    logits = torch.stack([model(batch.images) for _ in range(_REPEATS)]).double()
    logits = logits.nan_to_num(0, 0, 0)  # Masked classes are infinite.
    change = (logits - logits[0]).abs().amax((0, 2))
    return {"varies": change > _ROUNDING * (logits[0].amax(1) - logits[0].amin(1))}


def probe_gradients(measures: Measures, batch: Batch) -> Columns:
    """The gradient at each clean image, and whether the image outlasts a budget that none can."""
    protocol, fixations = measures.protocol, measures.fixations(batch.images)
    target = Target.of(measures.attacked_model, batch.images, batch.labels, fixations)
    response = target.respond(batch.images)
    eps = _LARGE_EPS * (1 if protocol.norm == "linf" else math.sqrt(batch.images[0].numel()))
    protocol = replace(protocol, budgets=(eps,))
    if protocol.attack == "autoattack":
        protocol = replace(protocol, attack="apgd", steps=DEFAULT_STEPS["apgd"])
    return {
        "correct": ~response.fooled,
        "zero_gradient": ~response.gradient.flatten(1).any(1),
        "saturated": response.loss < _ROUNDS_TO_ZERO,
        "survives": replace(measures, protocol=protocol).score(batch, fixations)["correct"],
    }


def random_finding(eot: int) -> Finding:
    return Finding(
        "random",
        f"The model is random: one image gives different logits each time. So each gradient "
        f"averages {eot} passes, and attacked images are scored on fresh draws.",
    )


def gradient_findings(probe: Records, random: bool) -> Iterator[Finding]:
    """Read the records of `probe_gradients`."""
    images, correct = len(probe["correct"]), int(probe["correct"].sum())
    if zero := int(probe["zero_gradient"].sum()):
        yield Finding(
            "zero-gradients",
            f"The gradient is zero or undefined on {zero} of {images} images, which leaves the "
            "attack blind there. Try the straight-through attack, or AutoAttack.",
        )
    if (saturated := int(probe["saturated"].sum())) > _SATURATED_SHARE * correct:
        yield Finding(
            "saturated",
            f"The logits are so far apart that the cross-entropy rounds to zero on {saturated} of "
            f"{correct} correct images. This library's APGD and PGD are not misled by that, but "
            "attacks that compute it in the usual way will overstate robustness.",
        )
    if (survivors := int(probe["survives"].sum())) > random * _LUCKY_SHARE * images:
        yield Finding(
            "survives-large-eps",
            f"{survivors} of {images} images stay correct at a budget that can turn any image into "
            "flat grey. The attack is failing, or the model ignores its input.",
        )


def budget_findings(by_budget: dict[float, Records], random: bool) -> Iterator[Finding]:
    """Report the first pair of budgets where the larger leaves more images correct."""
    for small, large in combinations(sorted(by_budget), 2):
        before, after = by_budget[small]["correct"], by_budget[large]["correct"]
        gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
        # McNemar's test tells a random model's rise from its luck.
        if gained - lost > random * _SIGNIFICANT_Z * math.sqrt(gained + lost):
            yield Finding(
                "rises-with-eps",
                f"Accuracy rises from {before.mean():.2%} at ε = {small:.4g} to {after.mean():.2%} "
                f"at ε = {large:.4g}. The larger ball holds the smaller, so the attack fell short.",
            )
            return
