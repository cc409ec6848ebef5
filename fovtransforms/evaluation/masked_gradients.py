"""The masked-gradient check: signs that an attack failed for a reason other than robustness."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import torch

from ..attacks.target import Target
from .engine.images import Batch
from .engine.journal import run_pass
from .engine.ledger import Ledger
from .engine.prepared_model import PreparedModel
from .engine.scoring import Columns, score
from .protocol import Protocol
from .results import Finding, Records

_RANDOMNESS_IMAGES = 8
_GRADIENT_IMAGES = 64
_EOT_IF_RANDOM = 10
_REPEATS = 4
_ROUNDING = 1e-4  # of the spread of the logits; some GPU kernels do not repeat to the last bit
_LARGE_EPS = 0.5  # in every pixel: enough to turn any image into flat grey
_ROUNDS_TO_ZERO = math.log(torch.finfo(torch.float32).eps / 2)
_SATURATED_SHARE = 0.5
_LUCKY_SHARE = 0.1  # of a random model's images may be right by chance under any attack
_SIGNIFICANT_Z = 2.33  # one-sided, at 1%


class Probe(NamedTuple):
    protocol: Protocol  # which the model's attack must follow
    random: bool
    findings: list[Finding]


def probe(ledger: Ledger) -> Probe:
    """Try the model on a few images, if it is to be attacked."""
    model, protocol = ledger.model, ledger.model.protocol
    findings: list[Finding] = []
    if not protocol.attack:
        return Probe(protocol, False, findings)

    def run(kind: str, under: Protocol, count: int, measure: Callable[[Batch], Columns]) -> Records:
        task, few = ledger.task(under, measure, kind), ledger.data.images.few(count)
        return run_pass([task], few, protocol, ledger.session, kind)[0].records

    repeat = partial(_probe_randomness, model)
    random = bool(
        run("randomness", protocol.unattacked(), _RANDOMNESS_IMAGES, repeat)["varies"].any()
    )
    if random:
        protocol = replace(protocol, eot=max(protocol.eot, _EOT_IF_RANDOM)).canonical()
        if protocol.attack == "adaptive":  # It cannot average over draws.
            protocol = replace(protocol, attack="apgd")
        if model.draws_fixations:  # Points drawn once would be neither averaged over nor fresh.
            protocol = replace(protocol, freeze_fixations=False)
        findings.append(_random_finding(protocol))
    elif protocol.attack == "adaptive":
        protocol = protocol.without("eot")  # Every pass would give the same gradient.
    if model.is_active and protocol.known_attack and protocol.attack != "adaptive":
        findings.append(_NOT_ADAPTIVE)
    if protocol.check:
        unbounded = protocol.without("budgets")
        gradients = partial(_probe_gradients, model, unbounded, random)
        findings += _gradient_findings(run("check", unbounded, _GRADIENT_IMAGES, gradients), random)
    return Probe(protocol, random, findings)


def _probe_randomness(model: PreparedModel, batch: Batch) -> Columns:
    """Whether each image's logits change from call to call."""
    logits = torch.stack([model.scored(batch.images) for _ in range(_REPEATS)]).cpu().double()
    logits = logits.nan_to_num(0, 0, 0)  # Masked classes are infinite.
    change = (logits - logits[0]).abs().amax((0, 2))
    return {"varies": change > _ROUNDING * (logits[0].amax(1) - logits[0].amin(1))}


def _probe_gradients(
    model: PreparedModel, protocol: Protocol, random: bool, batch: Batch
) -> Columns:
    """The gradient at each clean image, and whether the image outlasts a budget that none can."""
    fixations = model.frozen_fixations(batch.images, protocol)
    target = Target.of(model.attacked[0], batch.images, batch.labels, fixations)
    response = target.respond(batch.images)
    eps = _LARGE_EPS * (1 if protocol.norm == "linf" else math.sqrt(batch.images[0].numel()))
    protocol = replace(protocol, budgets=(eps,))
    if protocol.attack == "autoattack":
        protocol = replace(protocol, attack="apgd", steps=None).canonical()
    return {
        "correct": ~response.fooled,
        "zero_gradient": ~response.gradient.flatten(1).any(1),
        "saturated": response.loss < _ROUNDS_TO_ZERO,
        "survives": score(model, protocol, random, batch, fixations)["correct"],
    }


def _random_finding(protocol: Protocol) -> Finding:
    remedy = f"So each gradient averages {protocol.eot} passes"
    if callable(protocol.attack):
        remedy = "Your attack must average over its draws"
    return Finding(
        "random",
        f"The model is random: one image gives different logits each time. {remedy}, and attacked "
        "images are scored on fresh draws.",
    )


_NOT_ADAPTIVE = Finding(
    "not-adaptive",
    "This attack does not aim at the model's choice of glimpses, so it may overstate a FALcon or a "
    "GFNet. The attack adaptive does, unless the model is random.",
)


def _gradient_findings(probe: Records, random: bool) -> Iterator[Finding]:
    """Read the records of `_probe_gradients`."""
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
    lucky = _LUCKY_SHARE * images if random else 0
    if (survivors := int(probe["survives"].sum())) > lucky:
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
        luck = _SIGNIFICANT_Z * math.sqrt(gained + lost) if random else 0
        if gained - lost > luck:
            yield Finding(
                "rises-with-eps",
                f"Accuracy rises from {before.mean():.2%} at ε = {small:.4g} to {after.mean():.2%} "
                f"at ε = {large:.4g}. The larger ball holds the smaller, so the attack fell short.",
            )
            return
