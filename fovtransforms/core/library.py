"""Loads the compiled core and completes its operators."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

CPU_LIBRARY = Path(__file__).with_name("_cpu.so")
CUDA_LIBRARY = Path(__file__).with_name("_cuda.so")


def _load_cuda() -> str | None:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is not a CUDA build"
    if not CUDA_LIBRARY.exists():
        return "they were not built; put nvcc on PATH, or set CUDA_HOME, and install again"
    try:
        torch.ops.load_library(str(CUDA_LIBRARY))
    except OSError as error:
        return f"{CUDA_LIBRARY} did not load ({error.__cause__ or error}); install again"
    return None


if not CPU_LIBRARY.exists():
    raise ImportError(
        f"{CPU_LIBRARY} has not been built. Python imported fovtransforms from a source folder: "
        "leave that folder, or run `pip install .` in it."
    )
torch.ops.load_library(str(CPU_LIBRARY))

#: Why the CUDA kernels are not in use, or None if they are.
cuda_problem = _load_cuda()

ops = torch.ops.fovtransforms
_library = torch.library.Library("fovtransforms", "FRAGMENT")


def cpu_kernels() -> list[str]:
    """The instruction sets that this machine can run, with the one in use first."""
    return ops.cpu_kernels().split()


@functools.cache
def _warn_of_missing_cuda_kernels() -> None:
    warnings.warn(
        f"fovtransforms is running in plain PyTorch, many times slower than its CUDA kernels: "
        f"{cuda_problem}",
        stacklevel=1,
    )


def register(
    name: str,
    *,
    twin: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any],
    setup_context: Callable[..., None] | None = None,
) -> None:
    """Give the operator `name` its plain-PyTorch twin, its shape rule and its gradient.

    The twin runs behind the operator: for float64, which the core sends to `<name>_twin`, and on
    devices without kernels. So it may be any Python, and the operator still scripts and compiles.
    """

    def fall_back(images: Tensor, *arguments: Any) -> Any:
        if images.is_cuda:
            _warn_of_missing_cuda_kernels()
        return twin(images, *arguments)

    operator = getattr(ops, name).default
    _library.define(str(operator._schema).replace(operator.name(), f"{name}_twin", 1))
    _library.impl(f"{name}_twin", twin, "CompositeExplicitAutograd")
    _library.impl(name, fall_back, "CompositeExplicitAutograd")
    for qualified in (operator.name(), f"{operator.name()}_twin"):
        torch.library.register_fake(qualified, fake, lib=_library)
        torch.library.register_autograd(
            qualified, backward, setup_context=setup_context, lib=_library
        )
