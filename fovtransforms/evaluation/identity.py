"""Digests that tell whether stored work belongs to this model and these images."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from logging import Logger
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._utils.digests import derive_seed

_PLAIN = int, float, str, bytes, type(None), np.generic
_DATA = *_PLAIN, tuple, list, dict, Tensor, np.ndarray, nn.Module
# Their code is known by its name alone, so that an upgrade does not discard days of work.
_LIBRARIES = "builtins", "fovtransforms", "numpy", "timm", "torch", "torchvision"


def image_seeds(seed: int, ids: Sequence[int]) -> Tensor:
    """A seed for each image, which no batch size or rank affects."""
    return torch.tensor([derive_seed(seed, id) for id in ids])


def model_digest(model: nn.Module) -> str:
    """Know a model by all that it holds: weights, settings, hooks, and its author's code."""
    contents = hashlib.sha256()
    pending: list[Any] = [model, *model.parameters(), *model.buffers()]
    seen: dict[int, tuple[int, Any]] = {}  # Holding each value keeps its id from being reused.
    while pending:
        value = pending.pop()
        if isinstance(value, _PLAIN):
            contents.update(f"{value!r},".encode())
            continue
        if id(value) in seen and not isinstance(value, tuple):
            pending.append(seen[id(value)][0])
            continue
        seen.setdefault(id(value), (len(seen), value))
        parts = _parts(value)
        pending += [*parts, len(parts)]
    return contents.hexdigest()[:16]


def _parts(value: Any) -> list[Any]:
    """What a value is made of, less whatever differs from one process or device to the next."""
    if isinstance(value, Tensor):
        flat = value.detach().cpu().to_dense().contiguous().view(-1).view(torch.uint8)
        return [*value.shape, hashlib.sha256(flat.numpy().data).digest()]
    if isinstance(value, np.ndarray):
        return [*value.shape, value.tobytes()]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, type | FunctionType):
        is_library = str(value.__module__).partition(".")[0] in _LIBRARIES
        return [value.__qualname__, *([] if is_library else _definition(value))]
    if isinstance(value, ModuleType | Logger) or not hasattr(value, "__dict__"):
        return [type(value), getattr(value, "__name__", None) or repr(value).partition(" at 0x")[0]]
    # Hooks are numbered as they are registered, on any module.
    hooks = {
        k: list(v.values()) for k, v in vars(value).items() if "hooks" in k and isinstance(v, dict)
    }
    return [type(value), vars(value) | hooks]


def _definition(value: type | FunctionType) -> list[Any]:
    if isinstance(value, FunctionType):
        return [*_behaviour(value), *(cell.cell_contents for cell in value.__closure__ or ())]
    members = [member for name, member in vars(value).items() if not name.startswith("__")]
    methods = [_behaviour(member) for member in members if isinstance(member, FunctionType)]
    return [value.__bases__, *methods, *(m for m in members if isinstance(m, _DATA))]


def _behaviour(function: FunctionType) -> list[Any]:
    """A function's code and defaults, and the global data and functions that it names."""
    named = map(function.__globals__.get, function.__code__.co_names)
    used = [value for value in named if isinstance(value, (*_DATA, FunctionType))]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *used]
