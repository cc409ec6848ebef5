"""Transforms for torchvision's `Compose`: each draws its parameters and calls a functional."""

from ._affine_views import AffineViews
from ._composite import ForegroundComposite
from ._controls import GaussianNoise, Grey, UniformBlur
from ._crops import CorticalCrops, GlimpseCrop
from ._fixating import FixatingTransform
from ._foveate import Foveate
from ._geometric import GeometricTransform
from ._grabcut import grabcut
from ._log_warps import CorticalWarp, LogPolar
from ._rblur import RBlur
from ._rwarp import RWarp
from ._shuffle import PatchShuffle
from ._transform import Transform

__all__ = [
    "AffineViews",
    "CorticalCrops",
    "CorticalWarp",
    "FixatingTransform",
    "ForegroundComposite",
    "Foveate",
    "GaussianNoise",
    "GeometricTransform",
    "GlimpseCrop",
    "Grey",
    "LogPolar",
    "PatchShuffle",
    "RBlur",
    "RWarp",
    "Transform",
    "UniformBlur",
    "grabcut",
]
