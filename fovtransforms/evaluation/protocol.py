"""Everything that decides an evaluation's outcome, apart from the model and the images."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from ..attacks.ball import check_budget
from ..attacks.target import check_count
from ..functional._rblur import check_viewing_distance
from .corruptions import CORRUPTIONS, SEVERITIES

FIXATIONS = ("center", "five", "scanpath", "oracle")
DEFAULT_STEPS = {"apgd": 25, "pgd": 25, "autoattack": 100}
ATTACKS = tuple(DEFAULT_STEPS)


@dataclass(frozen=True)
class Protocol:
    """How to evaluate. `Protocol()` is the accuracy of the model as it is.

    Results store these fields, so never rename one or change its default.

    A field that cannot act, such as `viewing_distance` without R-Blur or `steps` without an attack,
    is ignored, so that one protocol serves a whole table. The protocol of a `Result` has such
    fields at their defaults, and the model's own choices filled in.

    Attributes:
        fixations: "center", "five" (fixed), "scanpath" (which needs a gaze model) or "oracle": a
            7×7 grid, where an image counts if any one point gets it right. That uses the label, so
            it is an upper bound and not a defence. None keeps the model's own.
        fixation_count: The length of a scanpath.
        viewing_distance, test_noise, affine_views: As in `ClassifierConfig`; None keeps the
            model's own.
        attack: "apgd", "pgd" or "autoattack". Accuracy without the attack is measured too.
        norm: "linf" or "l2".
        budgets: Each ε to attack at, in units of [0, 1] pixels.
        steps: By default 25, or 100 for each stage of AutoAttack.
        queries: Of AutoAttack's Square stage.
        eot: The passes that each gradient averages. A model found to be random gets at least 10.
        straight_through: Attack with the identity for the front end's gradient.
        freeze_fixations: Choose fixations on the clean image, and keep them to attack and to score.
            Otherwise the model looks anew at every step.
        check: Look for masked gradients; see `Result.findings`.
        corruption, severity: One of `CORRUPTIONS`, at 1 to 5, in place of the clean images.
        certify_sigma: Run CERTIFY with noise of this standard deviation, in place of the plain
            prediction. It excludes an attack and the oracle.
        certify_samples, certify_alpha: CERTIFY's draws for each image, and its failure probability.
        seed: Fixes every draw.
    """

    fixations: str | None = None
    fixation_count: int = 5
    viewing_distance: int | None = None
    test_noise: bool | None = None
    affine_views: bool | None = None

    attack: str | None = None
    norm: str = "linf"
    budgets: tuple[float, ...] = ()
    steps: int | None = None
    queries: int = 5000
    eot: int = 1
    straight_through: bool = False
    freeze_fixations: bool = True
    check: bool = True

    corruption: str | None = None
    severity: int | None = None

    certify_sigma: float | None = None
    certify_samples: int = 100_000
    certify_alpha: float = 0.001

    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "budgets", tuple(sorted(set(map(float, self.budgets)))))
        choices: dict[str, tuple] = {
            "fixations": FIXATIONS,
            "attack": ATTACKS,
            "corruption": CORRUPTIONS,
            "severity": SEVERITIES,
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) is not None and value not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {value!r}")
        for name in ("fixation_count", "steps", "queries", "eot", "certify_samples"):
            if (value := getattr(self, name)) is not None:
                check_count(name, value)
        if self.viewing_distance is not None:
            check_viewing_distance(self.viewing_distance)
        for eps in self.budgets or [0]:
            check_budget(eps, self.norm)
        if self.budgets and not self.attack:
            raise ValueError(f"budgets need an attack: one of {ATTACKS}")
        if (self.corruption is None) != (self.severity is None):
            raise ValueError("corruption and severity go together")
        if not 0 < self.certify_alpha < 1:
            raise ValueError(f"certify_alpha must be between 0 and 1, not {self.certify_alpha}")
        if self.certify_sigma is not None:
            if not 0 < self.certify_sigma < math.inf:
                raise ValueError(f"certify_sigma must be positive, not {self.certify_sigma}")
            if self.attack or self.fixations == "oracle":
                raise ValueError("Certification takes neither an attack nor the oracle")

    def changes(self) -> dict[str, Any]:
        """The fields that are not at their defaults."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def without(self, *names: str) -> "Protocol":
        """A copy with these fields at their defaults."""
        return replace(self, **{name: getattr(Protocol, name) for name in names})

    def unattacked(self) -> "Protocol":
        return self.without("attack", "norm", "budgets", "steps", "queries", "eot").without(
            "straight_through", "freeze_fixations", "check"
        )

    def canonical(self) -> "Protocol":
        """The one spelling of all the protocols that do the same."""
        if self.attack and not self.budgets:
            raise ValueError("An attack needs budgets: at least one ε")
        protocol = self.unattacked()
        if self.attack:
            protocol = replace(self, steps=self.steps or DEFAULT_STEPS[self.attack])
        if self.attack != "autoattack":
            protocol = protocol.without("queries")
        if self.fixations != "scanpath":
            protocol = protocol.without("fixation_count")
        if self.certify_sigma is None:
            protocol = protocol.without("certify_samples", "certify_alpha")
        return protocol
