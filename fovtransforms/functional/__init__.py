"""Stateless operations on images.

Images are `[..., C, H, W]` tensors, float in [0, 1] or uint8, or PIL images. A result has the
type, dtype, device and memory format of its input. Points are (x, y) in pixels, with pixel edges
on the integers. Per-image arguments broadcast against the images' leading dimensions.
"""

from .. import core  # noqa: F401  (loads the operators)
from ._noise import add_noise
from ._rblur import AcuityTables, acuity_tables, rblur

__all__ = ["AcuityTables", "acuity_tables", "add_noise", "rblur"]
