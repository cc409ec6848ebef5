"""Stateless operations on images.

Images are `[..., C, H, W]` tensors, float in [0, 1] or uint8, or PIL images. A result has the
type, dtype, device and memory format of its input. Points are (x, y) in pixels, with pixel edges
on the integers. Per-image arguments broadcast against the images' leading dimensions.
"""

from ._acuity import acuity_cutoff
from ._affine_views import affine_views
from ._composite import composite, foreground_pieces
from ._controls import grey, uniform_blur
from ._cortical_crops import cortical_crops
from ._foveate import foveate
from ._glimpse import glimpse
from ._log_warps import cortical_warp, log_polar
from ._noise import add_noise
from ._rblur import AcuityTables, acuity_tables, rblur
from ._rwarp import rwarp, rwarp_points
from ._shuffle import shuffle_patches
from ._variable_blur import variable_blur
from ._viewing import pixels_per_degree

__all__ = [
    "AcuityTables",
    "acuity_cutoff",
    "acuity_tables",
    "add_noise",
    "affine_views",
    "composite",
    "cortical_crops",
    "cortical_warp",
    "foreground_pieces",
    "foveate",
    "glimpse",
    "grey",
    "log_polar",
    "pixels_per_degree",
    "rblur",
    "rwarp",
    "rwarp_points",
    "shuffle_patches",
    "uniform_blur",
    "variable_blur",
]
