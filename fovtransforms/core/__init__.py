"""The operators of `torch.ops.fovtransforms`: their library, twins, shape rules and gradients."""

from . import controls, glimpse, noise, patches, rblur, rwarp
from .library import CPU_LIBRARY, CUDA_LIBRARY, cpu_kernels, cuda_problem

__all__ = [
    "CPU_LIBRARY",
    "CUDA_LIBRARY",
    "controls",
    "cpu_kernels",
    "cuda_problem",
    "glimpse",
    "noise",
    "patches",
    "rblur",
    "rwarp",
]
