"""Adversarial attacks. Each takes a model, images in [0, 1] and labels, and returns images."""

from .auto_pgd import apgd
from .ball import NORMS
from .ensemble import autoattack
from .fast import fast_fgsm
from .iterative import bim, pgd
from .momentum import mim, vmi
from .spatial import pi_fgsm, ti_fgsm
from .substitutes import straight_through

__all__ = [
    "NORMS",
    "apgd",
    "autoattack",
    "bim",
    "fast_fgsm",
    "mim",
    "pgd",
    "pi_fgsm",
    "straight_through",
    "ti_fgsm",
    "vmi",
]
