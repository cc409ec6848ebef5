"""Everything that decides an evaluation's outcome, apart from the model and the images."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from .._utils.checks import check_amount, check_choice, check_count
from ..attacks.ball import check_budget
from ..datasets import PRESETS
from ..datasets.derived.corrupted import CORRUPTIONS, SEVERITIES
from ..functional._rblur import check_viewing_distance

FIXATIONS = ("center", "five", "scanpath", "oracle")
CLASS_SUBSETS = ("imagenet-a", "all")
DEFAULT_STEPS = {"apgd": 25, "pgd": 25, "autoattack": 100, "adaptive": 25}
ATTACKS = tuple(DEFAULT_STEPS)
# The active-vision paper's budget and steps for each attack that is made on a surrogate.
TRANSFER_DEFAULTS = {
    **dict.fromkeys(["bim", "pgd", "mim", "vmi", "ti_fgsm", "pi_fgsm", "apgd"], (8 / 255, 10)),
    "tgr": (16 / 255, 10),
    **dict.fromkeys(["lgv_bim", "lgv_pgd"], (4 / 255, 50)),
}
TRANSFER_ATTACKS = tuple(TRANSFER_DEFAULTS)
ATTACK_FIELDS = (
    *("attack", "norm", "budgets", "steps", "step_size", "queries", "eot"),
    *("straight_through", "freeze_fixations", "check"),
)
_WITHOUT_STEP_SIZE = "apgd", "autoattack", "adaptive", "pi_fgsm"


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
        size, preset: The crop, as in `make_loader`; None keeps the model's own. A model that states
            another size gets the crop resized to it.
        downsample: Shrink each image to this side, as GFNet's glance does, after any attack. The
            model takes it at that size if it can. A GFNet shrinks for itself, and is left alone.
        downsample_first: Shrink before the attack instead, and for a GFNet too.
        class_subset: "imagenet-a" lets only its 200 classes be predicted, and "all" every class.
            None is the first on data that is ImageNet-A, by its classes or its folder's name.
        diagnostics: Record each prediction's confidence, and count FALcon's fixation points.
        attack: One of `ATTACKS`, or from a surrogate one of `TRANSFER_ATTACKS`. Accuracy without
            the attack is measured too. "adaptive" becomes "apgd", its first half, on anything but
            a FALcon or GFNet that is not random.
        norm: "linf" or "l2".
        budgets: Each ε to attack at, in units of [0, 1] pixels.
        steps: By default 25, or 100 for each stage of AutoAttack. From a surrogate 10, or LGV's 50.
        step_size: For an attack with steps of one size; None keeps its own.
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

    size: int | None = None
    preset: str | None = None
    downsample: int | None = None
    downsample_first: bool = False
    class_subset: str | None = None
    diagnostics: bool = False
    step_size: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "budgets", tuple(sorted(set(map(float, self.budgets)))))
        choices: dict[str, tuple] = {
            "fixations": FIXATIONS,
            "preset": PRESETS,
            "class_subset": CLASS_SUBSETS,
            "attack": tuple(dict.fromkeys(ATTACKS + TRANSFER_ATTACKS)),
            "corruption": CORRUPTIONS,
            "severity": SEVERITIES,
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) is not None:
                check_choice(name, value, allowed)
        counts = "fixation_count", "size", "downsample", "steps", "queries", "eot"
        for name in (*counts, "certify_samples"):
            if (value := getattr(self, name)) is not None:
                check_count(name, value)
        check_amount("step_size", self.step_size or 0)
        if self.downsample_first and not self.downsample:
            raise ValueError("downsample_first needs downsample: the side to shrink to")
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
        return self.without(*ATTACK_FIELDS)

    def canonical(self) -> "Protocol":
        """The one spelling of all the protocols that do the same."""
        if self.attack and not self.budgets:
            raise ValueError("An attack needs budgets: at least one ε")
        protocol = self.unattacked()
        if self.attack:
            steps = DEFAULT_STEPS.get(self.attack) or TRANSFER_DEFAULTS[self.attack][1]
            protocol = replace(self, steps=self.steps or steps)
        if self.attack in _WITHOUT_STEP_SIZE:
            protocol = protocol.without("step_size")
        if self.attack != "autoattack":
            protocol = protocol.without("queries")
        if self.fixations != "scanpath":
            protocol = protocol.without("fixation_count")
        if self.certify_sigma is None:
            protocol = protocol.without("certify_samples", "certify_alpha")
        return protocol
