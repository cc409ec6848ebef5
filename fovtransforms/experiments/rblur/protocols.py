"""How the R-Blur paper scores a model. Where its text and its code differ, this is the code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...evaluation import SCORED_CORRUPTIONS, SEVERITIES, Protocol
from ..cells import Certified, Mean, Measure, Score
from ..jobs import Dataset, Model, Trial

Norm = Literal["linf", "l2"]

DEFAULT = Protocol(fixations="scanpath", viewing_distance=3, test_noise=True, steps=25)
PLAIN = Protocol(fixations="five", viewing_distance=0, test_noise=False, steps=100)

LINF = (0.002, 0.004, 0.008)
_L2 = (0.5, 1, 2)
_L2_ON_CIFAR = (0.125, 0.25, 0.5, 1)
_L2_IN_TABLE_1 = (0.5, 1.5, 2)
_CORRUPTED_IMAGES = {"ecoset": 5 * 565}  # On ImageNet, they are the usual 2 a class.
_CERTIFIED_IMAGES = 200
_RADII_IN_SIGMAS = (0, 1, 2, 3, 3.7)  # 100,000 draws certify at most 3.79σ.


@dataclass(frozen=True)
class Subject:
    """A model and its way of looking. The methods give the cells of a table's row."""

    model: Model
    protocol: Protocol

    def but(self, **changes: Any) -> "Subject":
        """The same model under another protocol."""
        return Subject(self.model, replace(self.protocol, **changes))

    def retrained(self, **changes: Any) -> "Subject":
        return Subject(self.model.but(**changes), self.protocol)

    def clean(self) -> Measure:
        return Score(Trial(self.model, self.protocol.unattacked()))

    def attacked(self, norm: Norm, budgets: Sequence[float] = ()) -> dict[float, Measure]:
        """Accuracy at each budget; by default, at those of Figure 5."""
        l2 = _L2_ON_CIFAR if self.model.dataset == "cifar10" else _L2
        budgets = budgets or (LINF if norm == "linf" else l2)
        attack = self.protocol.attack or "apgd"
        protocol = replace(self.protocol, attack=attack, norm=norm, budgets=tuple(budgets))
        return {eps: Score(Trial(self.model, protocol), eps) for eps in budgets}

    def at(self, eps: float) -> Measure:
        return self.attacked("linf", [eps])[eps]

    def curve(self, norm: Norm) -> dict[float, Measure]:
        return {0: self.clean(), **self.attacked(norm)}

    def clean_and_at(self, eps: float) -> dict[str, Measure]:
        return {"Clean": self.clean(), f"L∞ {eps}": self.at(eps)}

    def corrupted(self, names: Sequence[str] = SCORED_CORRUPTIONS) -> dict[int, Measure]:
        """The mean over these corruptions, at each severity."""

        def score(name: str, severity: int) -> Score:
            protocol = replace(self.protocol.unattacked(), corruption=name, severity=severity)
            return Score(Trial(self.model, protocol, _CORRUPTED_IMAGES.get(self.model.dataset)))

        return {level: Mean([score(name, level) for name in names]) for level in SEVERITIES}

    def certified(self, sigma: float) -> dict[float, Measure]:
        radii = tuple(sigma * times for times in _RADII_IN_SIGMAS)
        protocol = replace(self.protocol.unattacked(), certify_sigma=sigma, certify_radii=radii)
        trial = Trial(self.model, protocol, _CERTIFIED_IMAGES)
        return {radius: Certified(trial, radius) for radius in radii}

    def summary(self) -> dict[str, Measure]:
        """Table 1's row. There, and only there, R-Warp looks anew at the attacked image."""
        attacked = self.but(freeze_fixations=self.model.method != "rwarp")
        white_box = attacked.attacked("linf"), attacked.attacked("l2", _L2_IN_TABLE_1)
        parts = {
            "CC": Mean(list(self.corrupted().values())),
            "WB": Mean([cell for row in white_box for cell in row.values()]),
            "Clean": self.clean(),
        }
        return {"Mean": Mean(list(parts.values())), **parts}


METHODS = {
    "ResNet": "plain",
    "RandAffine": "plain",
    "AT": "adversarial",
    "R-Warp": "rwarp",
    "VOneBlock": "voneblock",
    "R-Blur": "rblur",
    "G-Noise": "gnoise",
    "G-Blur": "gblur",
    "Noise and blur": "noise-blur",
    "Grey": "grey",
    "No noise": "rblur-no-noise",
    "No blur": "rblur-no-blur",
    "No desaturation": "rblur-no-desaturation",
}


def subject(dataset: Dataset, name: str, protocol: Protocol | None = None) -> Subject:
    """One of `METHODS`, by default under the protocol that the paper mostly gives it."""
    if protocol is None:
        protocol = PLAIN if dataset == "cifar10" else DEFAULT
        if name in ("ResNet", "AT"):
            protocol = replace(protocol, steps=PLAIN.steps)
    if name == "RandAffine":
        protocol = replace(protocol, affine_views=True)
    return Subject(Model(dataset, METHODS[name]), protocol)
