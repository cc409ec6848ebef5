"""Using a caller's model and generators, and leaving them as they were."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)
_UNCOPYABLE = TypeError, RuntimeError  # as for a lock, an open file, or a kept activation


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode, then give each of its modules its own mode back."""
    # A frozen scripted module has no mode.
    modes = [(module, module.training) for module in model.modules() if hasattr(module, "training")]
    _stop_training(model)
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def _stop_training(model: nn.Module) -> None:
    try:
        model.eval()
    except NotImplementedError:  # It holds a module from torch.export, whose mode is fixed.
        model.training = False
        for child in model.children():
            _stop_training(child)


@contextmanager
def own_random_state() -> Iterator[None]:
    """Give the caller its generators back afterwards. Seeding torch seeds every GPU."""
    # The driver may list GPUs that this torch cannot use.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    with torch.random.fork_rng(devices=range(gpus)):
        yield


def private_copy(model: Model) -> Model:
    """A deep copy of any module, with weights of its own, in evaluation mode."""
    twin = _deep_copy(model, [])
    _stop_training(twin)
    return twin


def copy_modules(model: Model) -> Model:
    """A deep copy of any module that shares its weights and buffers."""
    twin = _deep_copy(model, [*model.parameters(), *model.buffers()])
    originals = dict(model.named_modules(remove_duplicate=False))
    for name, copied in twin.named_modules():
        if isinstance(copied, torch.jit.ScriptModule):  # which has copied its tensors regardless
            original = originals[name]
            parameters = original.named_parameters(recurse=False)
            for key, tensor in (*parameters, *original.named_buffers(recurse=False)):
                setattr(copied, key, tensor)
    return twin


@torch.no_grad()  # or a scripted module's new weights would be functions of its old ones
def _deep_copy(model: Model, shared: list[Any]) -> Model:
    values = [value for module in model.modules() for value in vars(module).values()]
    # Pruning and weight_norm keep a weight that they compute before each call. It cannot be copied
    # with its graph, and the copy's next call computes its own.
    computed = {id(t): t.detach() for t in values if isinstance(t, Tensor) and not t.is_leaf}
    try:
        return copy.deepcopy(model, _keeping(shared) | computed)
    except _UNCOPYABLE:
        parts = _keeping([*model.modules(), *model.parameters(), *model.buffers()])
        stuck = [value for value in values if not _can_copy(value, parts | computed)]
        return copy.deepcopy(model, _keeping(shared + stuck) | computed)


def _keeping(values: list[Any]) -> dict[int, Any]:
    """The memo with which `deepcopy` shares these values."""
    return {id(value): value for value in values}


def _can_copy(value: Any, memo: dict[int, Any]) -> bool:
    try:
        copy.deepcopy(value, memo)
    except _UNCOPYABLE:
        return False
    return True
