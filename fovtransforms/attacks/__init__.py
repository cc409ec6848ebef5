"""Adversarial attacks. Each takes a model, images in [0, 1] and labels, and returns images."""

from .auto_pgd import apgd
from .ball import NORMS
from .ensemble import autoattack
from .fast import fast_fgsm
from .iterative import bim, pgd
from .momentum import mim, vmi
from .snapshots import Snapshots, load_snapshots
from .spatial import pi_fgsm, ti_fgsm
from .steering import adaptive
from .substitutes import straight_through
from .tokens import tgr
from .vicinity import lgv

__all__ = [
    "NORMS",
    "Snapshots",
    "adaptive",
    "apgd",
    "autoattack",
    "bim",
    "fast_fgsm",
    "lgv",
    "load_snapshots",
    "mim",
    "pgd",
    "pi_fgsm",
    "straight_through",
    "tgr",
    "ti_fgsm",
    "vmi",
]
