"""Transforms for torchvision's `Compose`: each draws its parameters and calls a functional."""

from ._composite import ForegroundComposite
from ._controls import AffineViews, GaussianNoise, Grey, UniformBlur
from ._crops import CorticalCrops, GlimpseCrop
from ._grabcut import grabcut
from ._log_warps import CorticalWarp, LogPolar
from ._rblur import RBlur
from ._rwarp import RWarp
from ._shuffle import PatchShuffle

__all__ = [
    "AffineViews",
    "CorticalCrops",
    "CorticalWarp",
    "ForegroundComposite",
    "GaussianNoise",
    "GlimpseCrop",
    "Grey",
    "LogPolar",
    "PatchShuffle",
    "RBlur",
    "RWarp",
    "UniformBlur",
    "grabcut",
]
