"""The operators of `torch.ops.fovtransforms`: their library, twins, shape rules and gradients."""

from . import (
    affine_views,
    augment,
    controls,
    cortical_crops,
    foveation,
    glimpse,
    log_warp,
    noise,
    patches,
    rblur,
    rwarp,
    variable_blur,
)
from .library import CPU_LIBRARY, CUDA_LIBRARY, cpu_kernels, cuda_problem
from .twins import use_twins

__all__ = [
    "CPU_LIBRARY",
    "CUDA_LIBRARY",
    "affine_views",
    "augment",
    "controls",
    "cortical_crops",
    "cpu_kernels",
    "cuda_problem",
    "foveation",
    "glimpse",
    "log_warp",
    "noise",
    "patches",
    "rblur",
    "rwarp",
    "use_twins",
    "variable_blur",
]
