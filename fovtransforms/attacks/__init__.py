"""Adversarial attacks. Each takes a model, images in [0, 1] and labels, and returns images.

The model runs in evaluation mode, and its mode, statistics and gradients are left as they were.
"""

from ._adaptive import adaptive
from ._apgd import apgd
from ._autoattack import autoattack
from ._fast_fgsm import fast_fgsm
from ._lgv import lgv
from ._mim import mim, vmi
from ._pgd import bim, pgd
from ._straight_through import straight_through
from ._tgr import tgr
from ._ti_pi_fgsm import pi_fgsm, ti_fgsm
from .ball import NORMS
from .snapshots import Snapshots, load_snapshots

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
