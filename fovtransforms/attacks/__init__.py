"""Adversarial attacks. Each takes a model, images in [0, 1] and labels, and returns images."""

from .auto_pgd import apgd
from .ball import NORMS
from .ensemble import autoattack
from .fast import fast_fgsm
from .iterative import pgd
from .substitutes import straight_through

__all__ = ["NORMS", "apgd", "autoattack", "fast_fgsm", "pgd", "straight_through"]
