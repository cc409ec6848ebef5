"""Everything that decides an evaluation's outcome, apart from the model and the images."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Literal, get_args

from torch import Tensor, nn

from .._utils.checks import check_amount, check_choice, check_count
from ..attacks.ball import check_budget
from ..datasets import PRESETS
from ..datasets.derived.corrupted import CORRUPTIONS, SEVERITIES
from ..datasets.loading.crops import Interpolation
from ..functional._rblur import check_viewing_distance
from .attack_table import ATTACKS, Attack

Fixations = Literal["center", "five", "scanpath", "oracle"]
ClassSubset = Literal["imagenet-a", "all"]
Precision = Literal["float32", "tf32", "bfloat16", "float16"]
AttackFunction = Callable[[nn.Module, Tensor, Tensor, float], Tensor]

OWN_ATTACK = "function "  # A result names a user's attack by this and the function's name.
CROP_FIELDS = "size", "preset", "crop_ratio", "interpolation"
ATTACK_FIELDS = (
    *("attack", "norm", "budgets", "steps", "step_size", "queries", "eot", "precision"),
    *("straight_through", "freeze_fixations", "check"),
)


@dataclass(frozen=True)
class Protocol:
    """How to evaluate. `Protocol()` is the accuracy of the model as it is.

    Results store these fields, so never rename one or change its default.

    One protocol can serve a whole table: a field that cannot act on a model, such as
    `viewing_distance` without R-Blur, gives a warning and a line in `Result.notes`. The protocol of
    a `Result` has such fields at their defaults, and the model's own choices filled in.

    Attributes:
        fixations: "center", "five" (fixed), "scanpath" (which needs a gaze model) or "oracle": a
            7×7 grid, where an image counts if any one point gets it right. That uses the label, so
            it is an upper bound and not a defence. None keeps the model's own.
        fixation_count: The length of a scanpath.
        viewing_distance: R-Blur's, in rings. None keeps the model's own, here and in the next six.
        test_noise: Whether a model that was trained with noise adds a frozen pattern of it.
        affine_views: Whether the model averages five fixed affine views.
        size: The side of the crop, in pixels. A model that states another size gets the crop
            resized to it.
        preset: How the crop is cut: "short-side", "margin" or "squash", as in `make_loader`. It
            replaces the model's own ratio and interpolation too.
        crop_ratio: The crop's side as a share of the resized image's.
        interpolation: Of that resizing: "bilinear" or "bicubic".
        downsample: Shrink each image to this side, as GFNet's glance does, after any attack. The
            model takes it at that size if it can. A GFNet shrinks for itself, and is left alone.
        downsample_first: Shrink before the attack instead, and for a GFNet too.
        class_subset: "imagenet-a" lets only its 200 classes be predicted, and "all" every class.
            None is the first on data that is ImageNet-A, by its classes or its folder's name.
        training_images: Also score the images that the model was trained on, which are otherwise
            left out. Every table then says so.
        diagnostics: Record each prediction's confidence, and count FALcon's fixation points.
        attack: "adaptive" (the default, given `budgets`), "apgd", "pgd" or "autoattack"; from a
            surrogate, one of `TRANSFER_ATTACKS`. "adaptive" is "apgd", its first half, unless the
            model holds a FALcon or a GFNet and is not random. Or your own
            `function(model, images, labels, eps)`, which returns images within the budget.
            Accuracy without the attack is measured too.
        norm: "linf" or "l2".
        budgets: Each ε to attack at, in units of [0, 1] pixels.
        steps: By default 25, or 100 for each stage of AutoAttack. From a surrogate 10, or LGV's 50.
        step_size: For an attack with steps of one size; None keeps its own.
        queries: Of AutoAttack's Square stage.
        eot: The passes that each gradient averages. A model found to be random gets at least 10.
        precision: Of the attack's passes: "float32", "bfloat16", "float16", or "tf32" on a GPU.
            Images are always scored in float32.
        straight_through: Attack with the identity for the gradient of the model's `front_end`.
        freeze_fixations: Choose fixations on the clean image, and keep them to attack and to score.
            Otherwise the model looks anew at every step.
        check: Look for masked gradients; see `Result.findings`.
        corruption: One of `CORRUPTIONS`, in place of the clean images.
        severity: Of that corruption, from 1 to 5.
        certify_sigma: Run CERTIFY with noise of this standard deviation, in place of the plain
            prediction. It excludes an attack and the oracle.
        certify_samples: CERTIFY's most draws for each image.
        certify_alpha: The probability that an image's certificate is wrong.
        certify_radii: Certify only these L2 radii, which takes far fewer draws.
        seed: Fixes every draw.

    Raises:
        ValueError: For a value out of range, or fields that exclude each other.
    """

    fixations: Fixations | None = None
    fixation_count: int = 5
    viewing_distance: int | None = None
    test_noise: bool | None = None
    affine_views: bool | None = None

    attack: str | AttackFunction | None = None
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
    class_subset: ClassSubset | None = None
    diagnostics: bool = False
    step_size: float | None = None

    training_images: bool = False
    precision: Precision = "float32"
    certify_radii: tuple[float, ...] = ()
    crop_ratio: float | None = None
    interpolation: Interpolation | None = None

    def __post_init__(self) -> None:
        for name in ("budgets", "certify_radii"):
            if isinstance(values := getattr(self, name), int | float):
                raise ValueError(f"{name} must be a list of numbers: write [{values:g}]")
            object.__setattr__(self, name, tuple(sorted(set(map(float, values)))))
        if self.budgets and self.attack is None:
            object.__setattr__(self, "attack", "adaptive")
        if not (callable(self.attack) or str(self.attack).startswith(OWN_ATTACK)):
            check_choice("attack", self.attack, [None, *ATTACKS])
        choices: dict[str, tuple] = {
            "fixations": get_args(Fixations),
            "preset": tuple(PRESETS),
            "interpolation": get_args(Interpolation),
            "class_subset": get_args(ClassSubset),
            "precision": get_args(Precision),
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
        if (self.corruption is None) != (self.severity is None):
            raise ValueError("corruption and severity go together")
        if not 0 < self.certify_alpha < 1:
            raise ValueError(f"certify_alpha must be between 0 and 1, not {self.certify_alpha}")
        for radius in self.certify_radii:
            check_amount("A certified radius", radius)
        if self.certify_sigma is not None:
            if not 0 < self.certify_sigma < math.inf:
                raise ValueError(f"certify_sigma must be positive, not {self.certify_sigma}")
            if self.attack or self.fixations == "oracle":
                raise ValueError("Certification takes neither an attack nor the oracle")

    @property
    def known_attack(self) -> Attack | None:
        """The attack's row of the table; None without an attack, or for a user's own."""
        return ATTACKS.get(self.attack) if isinstance(self.attack, str) else None

    def changes(self) -> dict[str, Any]:
        """Return the fields that are not at their defaults, by name."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def without(self, *names: str) -> "Protocol":
        """Return a copy with some fields at their defaults.

        Args:
            *names: Of those fields.
        """
        return replace(self, **{name: getattr(Protocol, name) for name in names})

    def unattacked(self) -> "Protocol":
        """Return a copy with no attack, and every field of an attack at its default."""
        return self.without(*ATTACK_FIELDS)

    def as_data(self) -> "Protocol":
        """Return a copy that can be stored, with a name in the place of a user's attack."""
        if not callable(self.attack):
            return self
        function = getattr(self.attack, "func", self.attack)  # which a partial holds
        words = [getattr(function, "__name__", type(function).__name__)]
        settings = self.attack.keywords if isinstance(self.attack, partial) else {}
        words += [f"{k}={v}" for k, v in settings.items() if isinstance(v, int | float | str)]
        return replace(self, attack=OWN_ATTACK + " ".join(words))

    def canonical(self) -> "Protocol":
        """Return a copy with the attack's steps filled in, and unused fields at their defaults.

        Protocols that do the same are then equal.

        Raises:
            ValueError: For an attack without budgets.
        """
        if self.attack and not self.budgets:
            raise ValueError("An attack needs budgets: at least one ε")
        if not self.attack:
            protocol = self.unattacked()
        elif attack := self.known_attack:
            idle = {"step_size", "queries"}.difference(attack.options)
            protocol = replace(self.without(*idle), steps=self.steps or attack.default_steps)
        else:
            protocol = self.without("steps", "step_size", "queries", "eot")
        if self.fixations != "scanpath":
            protocol = protocol.without("fixation_count")
        if self.certify_sigma is None:
            protocol = protocol.without("certify_samples", "certify_alpha", "certify_radii")
        return protocol
