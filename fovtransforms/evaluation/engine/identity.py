"""Knowing a model again, so that stored work is reused only where it still holds."""

import enum
import hashlib
import io
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..._utils.atomic_files import write_atomically
from ..._utils.digests import digest
from ...attacks.target import as_logits
from ...models import Scanpaths
from ...models.weights.files import read_weights
from .session import seed_everything

# Code from these is known by its name. Scripted and traced modules are not among them.
_LIBRARIES = "fovtransforms.", "timm.", "torch.nn.", "torchvision."
_PLAIN = (
    *(int, float, str, bytes, type(None), np.generic, enum.Enum, PurePath),
    *(torch.dtype, torch.memory_format),
)
# Attributes that change no logit.
_INERT = {"_range_checked", "_flat_weight_refs", "trained_on", "chosen_on", "version_1_data"}
_IMAGES = "images.pt"
_TOLERANCES = {"logits": 1e-4, "gradients": 1e-2}  # relative; a GPU's sums vary in order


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
        return [*value.shape, _tensor_digest(value)]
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
        attributes = {name: held for name, held in vars(value).items() if name not in _INERT}
        # Hooks are numbered as they are registered, on any module.
        hooks = {
            k: list(v.values())
            for k, v in attributes.items()
            if k.endswith("_hooks") and isinstance(v, dict)
        }
        # A `forward` that was patched in is the user's.
        return [type(value), getattr(type(value), "forward", None), attributes | hooks]
    return None


def _tensor_digest(tensor: Tensor) -> str:
    values = tensor.detach().cpu().to_dense().clone(memory_format=torch.contiguous_format)
    return hashlib.sha256(values.view(-1).view(torch.uint8).numpy().data).hexdigest()


def _outline(value: object) -> Iterator[object]:
    yield getattr(value, "__qualname__", type(value).__qualname__)
    if isinstance(value, nn.Module):
        yield from value.children()
        yield from value.parameters(recurse=False)
        yield from value.buffers(recurse=False)


def behaviour_digest(model: nn.Module, images: Tensor, folder: Path) -> str:
    """Know a user's code by its logits and input gradients on a few images.

    `folder` keeps the first images that it was given, and each behaviour that it has seen on them.
    A model that repeats one of those, to within rounding, has that one's digest.
    """
    try:
        found = _behaviour(model, read_weights(folder / _IMAGES).to(images.device))
    except Exception:  # There are none yet, or an edit has made the model refuse them.
        found = _behaviour(model, images)
        _store(images.cpu().clone(), folder / _IMAGES)
    for file in sorted(folder.glob("[!.]*.behaviour")):
        stored = read_weights(file)
        if all(_agree(found[name], stored[name], share) for name, share in _TOLERANCES.items()):
            return file.stem
    name = digest(*map(_tensor_digest, found.values()))
    _store(found, folder / f"{name}.behaviour")
    return name


def _store(value: object, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(value, contents := io.BytesIO())
    write_atomically(path, contents.getvalue())


@torch.enable_grad()
def _behaviour(model: nn.Module, images: Tensor) -> dict[str, Tensor]:
    seed_everything(0)
    images = images.clone().requires_grad_()
    try:
        logits = as_logits(model(images.clone()), len(images))
        shares = torch.arange(logits.numel()).sin().view(logits.shape).to(logits)
        gradients = torch.autograd.grad(logits, images, shares)[0].nan_to_num()
    except RuntimeError:  # A defence may detach the images, or pass them through NumPy.
        with torch.no_grad():
            logits = as_logits(model(images.detach()), len(images))
        gradients = torch.zeros_like(images)
    return {"logits": logits.detach().nan_to_num(0, 0, 0).cpu(), "gradients": gradients.cpu()}


def _agree(found: Tensor, stored: Tensor, tolerance: float) -> bool:
    if found.shape != stored.shape:
        return False
    return bool((found - stored).double().norm() <= tolerance * stored.double().norm())
