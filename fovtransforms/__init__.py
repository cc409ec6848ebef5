"""Foveated vision for PyTorch."""

from . import functional
from .transforms import RBlur

__version__ = "0.1.0"
__all__ = ["RBlur", "functional"]
