"""Loads the compiled core and completes its operators."""

import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .batching import by_broadcasting, by_looping
from .twins import TWINS, Kernel, in_forward_mode

CPU_LIBRARY = Path(__file__).with_name("_cpu.so")
"""The file of the operators and their CPU kernels, which a C++ program can load too."""
CUDA_LIBRARY = Path(__file__).with_name("_cuda.so")
"""The file of the CUDA kernels. It exists only if nvcc was found when the core was built."""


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

cuda_problem = _load_cuda()
"""Why the CUDA kernels are not in use, or None if they are."""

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
    twin: Kernel,
    fake: Kernel,
    backward: Callable[..., Any],
    setup_context: Callable[..., None] = lambda ctx, inputs, output: None,
    own_dims: Sequence[int] | None = None,
) -> None:
    """Complete the operator `name`, for every device and for all of torch's tools.

    Args:
        twin: The operator in plain PyTorch, with every argument annotated. It runs for float64,
            which the core sends to `<name>_twin`, and on devices without kernels. ONNX export and
            forward mode trace it, so it must not read a tensor's values or fix the batch size.
        fake: The shape rule.
        backward, setup_context: As in a `torch.autograd.Function`. Backward raises if an input
            requires a gradient and gets None.
        own_dims: For each tensor argument, how many of its last dimensions do not broadcast: 3 for
            images, 1 for points. With them `vmap` is one call, and without them a loop.
    """
    operator = getattr(ops, name)
    schema = torch.library.infer_schema(twin, mutates_args=()).replace("SymInt", "int")
    twin, backward = _without_autocast(twin), _refusing_lost_gradients(name, backward)
    TWINS[operator] = TWINS[operator.default] = twin

    def fall_back(images: Tensor, *arguments: Any) -> Any:
        if images.is_cuda:
            _warn_of_missing_cuda_kernels()
        return twin(images, *arguments)

    _library.define(f"{name}_twin{schema}")
    _library.impl(f"{name}_twin", twin, "CompositeExplicitAutograd")
    _library.impl(name, fall_back, "CompositeExplicitAutograd")
    for variant in (name, f"{name}_twin"):
        overload = getattr(ops, variant).default
        torch.library.register_fake(overload, fake, lib=_library)
        torch.library.register_autograd(
            overload, backward, setup_context=setup_context, lib=_library
        )
        # Only calls under torch.func pass this key, so others pay nothing for it.
        kernel = _torch_func_kernel(overload, twin, backward, setup_context, own_dims)
        _library.impl(variant, kernel, "FuncTorchDynamicLayerFrontMode")


def _without_autocast(twin: Kernel) -> Kernel:
    def run(images: Tensor, *arguments: Any) -> Any:
        device = images.device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            with torch.autocast(device, enabled=False):
                return twin(images, *arguments)
        return twin(images, *arguments)

    return run


def _refusing_lost_gradients(name: str, backward: Callable[..., Any]) -> Callable[..., Any]:
    def run(ctx: Any, *gradients: Tensor | None) -> Any:
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        results = backward(ctx, *gradients)
        if isinstance(results, tuple):
            for place, needed in enumerate(ctx.needs_input_grad):
                if needed and results[place] is None:
                    raise RuntimeError(
                        f"argument {place + 1} of {name} requires a gradient, which that operator "
                        "cannot give; detach it"
                    )
        return results

    return run


def _torch_func_kernel(
    operator: Kernel,
    twin: Kernel,
    backward: Callable[..., Any],
    setup_context: Callable[..., None],
    own_dims: Sequence[int] | None,
) -> Kernel:
    """`grad` and `vmap` keep the native kernels. `jvp` takes the twin, and so nests rightly."""

    class Operator(torch.autograd.Function):
        @staticmethod
        def forward(*arguments: Any) -> Any:
            return operator(*arguments)

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            setup_context(ctx, inputs, output)

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> Any:
            return backward(ctx, *gradients)

        @staticmethod
        def vmap(info: Any, mapped_dims: Sequence[Any], *arguments: Any) -> tuple[Tensor, int]:
            if own_dims is None:
                return by_looping(operator, arguments, mapped_dims, info.batch_size), 0
            return by_broadcasting(operator, arguments, mapped_dims, own_dims), 0

    return lambda *arguments: (twin if in_forward_mode() else Operator.apply)(*arguments)
