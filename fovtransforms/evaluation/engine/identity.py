"""Knowing a model again, so that stored work is reused only where it still holds."""

import enum
import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...models import Scanpaths

# Code from these is known by its name. Scripted and traced modules are not among them.
_LIBRARIES = "fovtransforms.", "timm.", "torch.nn.", "torchvision."
_PLAIN = (
    *(int, float, str, bytes, type(None), np.generic, enum.Enum, PurePath),
    *(torch.dtype, torch.memory_format),
)
# Attributes that change no logit.
INERT = {"_range_checked", "_flat_weight_refs", "trained_on", "chosen_on", "version_1_data"}


class Identity(NamedTuple):
    digest: str  # of the weights, the settings and the names of the parts
    has_own_code: bool  # whose edits that digest cannot see


def identify(model: object) -> Identity:
    """Walk through all that a model holds, and stop at whatever is the user's own."""
    contents, has_own_code = hashlib.sha256(), False
    pending: list[object] = [model]
    seen: dict[int, tuple[int, object]] = {}  # Holding each value keeps its id from being reused.
    while pending:
        value = pending.pop()
        if isinstance(value, _PLAIN):
            contents.update(f"{value!r},".encode())
        elif id(value) in seen and not isinstance(value, tuple):
            pending.append(seen[id(value)][0])
        else:
            seen.setdefault(id(value), (len(seen), value))
            parts = _parts(value)
            if parts is None:
                has_own_code, parts = True, [*_outline(value)]
            pending += [*parts, len(parts)]
    return Identity(contents.hexdigest()[:16], has_own_code)


def _parts(value: object) -> list[object] | None:
    """What a value is made of; None if it may run code that is not a library's."""
    if isinstance(value, Tensor):
        return [*value.shape, tensor_digest(value)]
    if isinstance(value, np.ndarray):
        return [*value.shape, value.tobytes()]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Scanpaths):  # whose other attributes are caches
        return [type(value), value.gaze_model, value.count]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, BuiltinFunctionType) and str(value.__module__).startswith("torch"):
        return [value.__name__]
    if isinstance(value, type | FunctionType):
        is_library = str(value.__module__).startswith(_LIBRARIES)
        return [value.__module__, value.__qualname__] if is_library else None
    if type(value).__module__.startswith(_LIBRARIES) and hasattr(value, "__dict__"):
        attributes = {name: held for name, held in vars(value).items() if name not in INERT}
        # Hooks are numbered as they are registered, on any module.
        hooks = {
            k: list(v.values())
            for k, v in attributes.items()
            if k.endswith("_hooks") and isinstance(v, dict)
        }
        # A `forward` that was patched in is the user's.
        return [type(value), getattr(type(value), "forward", None), attributes | hooks]
    return None


def tensor_digest(tensor: Tensor) -> str:
    values = tensor.detach().cpu().to_dense().clone(memory_format=torch.contiguous_format)
    return hashlib.sha256(values.view(-1).view(torch.uint8).numpy().data).hexdigest()


def _outline(value: object) -> Iterator[object]:
    yield getattr(value, "__qualname__", type(value).__qualname__)
    if isinstance(value, nn.Module):
        yield from value.children()
        yield from value.parameters(recurse=False)
        yield from value.buffers(recurse=False)
