"""The attacks that a protocol can name, and what each one takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from .. import attacks


@dataclass(frozen=True)
class Attack:
    """How evaluation calls one attack.

    Attributes:
        function: Called with the model, images, labels, budget and steps, and then `options`.
        options: The keywords that it takes.
        white_box_steps: Its default steps on the model itself; None if it is not made there.
        transfer: Its budget and steps on a surrogate, as in the active-vision paper.
        takes_snapshots: Whether it takes many models in the place of one.
        version: Raise it when a fix changes what the attack finds. That retires stored results.
    """

    title: str
    function: Callable[..., Tensor]
    options: tuple[str, ...]
    white_box_steps: int | None = None
    transfer: tuple[float, int] | None = None
    takes_snapshots: bool = False
    version: int = 1

    @property
    def default_steps(self) -> int | None:
        """On the model itself, if it is made there, and otherwise on a surrogate."""
        if self.white_box_steps is None and self.transfer is not None:
            return self.transfer[1]
        return self.white_box_steps


def _lgv(title: str, base: str) -> Attack:
    function, options = partial(attacks.lgv, base=base), ("step_size", "seeds")
    return Attack(title, function, options, transfer=(4 / 255, 50), takes_snapshots=True)


_USUAL = 8 / 255, 10
_GENERAL = "norm", "eot", "fixations"

ATTACKS = {
    "bim": Attack("BIM", attacks.bim, (*_GENERAL, "step_size"), transfer=_USUAL),
    "pgd": Attack("PGD", attacks.pgd, (*_GENERAL, "step_size", "seeds"), 25, _USUAL),
    "mim": Attack("MIM", attacks.mim, ("step_size",), transfer=_USUAL),
    "vmi": Attack("VMI", attacks.vmi, ("step_size",), transfer=_USUAL),
    "ti_fgsm": Attack("TI-FGSM", attacks.ti_fgsm, ("step_size",), transfer=_USUAL),
    "pi_fgsm": Attack("PI-FGSM", attacks.pi_fgsm, (), transfer=_USUAL),
    "apgd": Attack(
        "APGD", attacks.apgd, (*_GENERAL, "seeds", "stop_early", "last_mistake"), 25, _USUAL
    ),
    "tgr": Attack("TGR", attacks.tgr, ("step_size",), transfer=(16 / 255, 10)),
    "lgv_bim": _lgv("LGV-BIM", "bim"),
    "lgv_pgd": _lgv("LGV-PGD", "pgd"),
    "autoattack": Attack("AutoAttack", attacks.autoattack, (*_GENERAL, "queries"), 100),
    "adaptive": Attack("Adaptive", attacks.adaptive, ("norm", "seeds", "preprocess"), 25),
}
WHITE_BOX_ATTACKS = tuple(name for name, attack in ATTACKS.items() if attack.white_box_steps)
TRANSFER_DEFAULTS = {name: attack.transfer for name, attack in ATTACKS.items() if attack.transfer}
TRANSFER_ATTACKS = tuple(TRANSFER_DEFAULTS)
"""The names of the attacks that `evaluate_transfer` can make on a surrogate."""
