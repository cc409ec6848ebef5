"""Transforms for torchvision's `Compose`: each draws its parameters and calls a functional."""

from ._rblur import RBlur

__all__ = ["RBlur"]
