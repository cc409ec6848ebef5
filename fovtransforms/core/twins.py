"""Runs the operators' twins in their place, for tools that must see plain PyTorch."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

Kernel = Callable[..., Any]  # It returns a tensor, or a tuple of them.

#: Each operator's twin. `library.register` fills it.
TWINS: dict[object, Kernel] = {}

_PROBE = torch.empty(0, device="cpu")
_in_use = ContextVar("twins_in_use", default=False)


class _Substitute(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return TWINS.get(function, function)(*args, **kwargs or {})


@contextlib.contextmanager
def use_twins() -> Iterator[None]:
    """Run every transform in plain PyTorch, within a `with` block.

    That is slower than the kernels, but every gradient can be differentiated again, and what is
    exported inside the block runs without fovtransforms.
    """
    token = _in_use.set(True)
    try:
        with _Substitute():
            yield
    finally:
        _in_use.reset(token)


def in_forward_mode() -> bool:
    """Whether tangents are being carried, by `torch.func.jvp` or `forward_ad`, at any depth."""
    return forward_ad.unpack_dual(_PROBE).primal is not _PROBE


def needs_twins() -> bool:
    """Whether a call must enter `use_twins`: ONNX and forward mode cannot see into an operator."""
    wanted = torch.onnx.is_in_onnx_export() if torch.compiler.is_compiling() else in_forward_mode()
    return wanted and not _in_use.get()


def runs_kernels() -> bool:
    """Whether a call will run the kernels here, and not be replaced or recorded for another use."""
    if torch.compiler.is_compiling():
        return not torch.compiler.is_exporting()
    return not (_in_use.get() or in_forward_mode() or torch.jit.is_tracing())


@functools.lru_cache(maxsize=64)
def constants(operator: Callable[..., Any], *numbers: float) -> tuple[Any, ...]:
    """What an operator on numbers returns, with tensors as lists, even while a twin is traced."""

    def compute() -> tuple[Any, ...]:
        return tuple(x.tolist() if isinstance(x, Tensor) else x for x in operator(*numbers))

    with ThreadPoolExecutor(1) as thread:  # tracers and fake tensors belong to the calling thread
        return thread.submit(compute).result()
