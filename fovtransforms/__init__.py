"""Foveated vision for PyTorch."""

from . import functional
from .transforms import (
    AffineViews,
    CorticalCrops,
    CorticalWarp,
    ForegroundComposite,
    Foveate,
    GaussianNoise,
    GlimpseCrop,
    Grey,
    LogPolar,
    PatchShuffle,
    RBlur,
    RWarp,
    UniformBlur,
)

__version__ = "0.3.0"
__all__ = [
    "AffineViews",
    "CorticalCrops",
    "CorticalWarp",
    "ForegroundComposite",
    "Foveate",
    "GaussianNoise",
    "GlimpseCrop",
    "Grey",
    "LogPolar",
    "PatchShuffle",
    "RBlur",
    "RWarp",
    "UniformBlur",
    "functional",
]
