"""What CUDA refuses, and what makes its host wait."""

import traceback
from contextlib import contextmanager

import torch

from . import NAME

aten = torch.ops.aten
_COPIES = aten.copy_, aten._to_copy, aten._foreach_copy_
_INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
_NO_SCALARS = aten.cat, aten.stack  # Elsewhere a 0-d CPU tensor passes for a number.
_WAITING = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_watchers = []


@contextmanager
def recording_waits():
    """Yield a list that gains "FILE:LINE operator" for each wait, by the package's last line."""
    _watchers.append([])
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


def is_on_device(value):
    device = value.device if torch.is_tensor(value) else value
    return isinstance(device, torch.device) and device.type == NAME


def check(func, args, kwargs, tensors):
    """Raise where CUDA would, and record any wait."""
    if _waits(func, args, kwargs, tensors) and _watchers:
        ours = [frame for frame in traceback.extract_stack() if "/fovtransforms/" in frame.filename]
        place = f"{ours[-1].filename.rpartition('/')[2]}:{ours[-1].lineno}" if ours else "?"
        for waits in _watchers:
            waits.append(f"{place} {func.overloadpacket.__name__}")


def _waits(func, args, kwargs, tensors):
    op, strays = func.overloadpacket, [t for t in tensors if not is_on_device(t)]
    if (generator := kwargs.get("generator")) is not None and generator.device.type == "cpu":
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
    if op in _COPIES:
        return _copy_waits(op, args, kwargs)

    waits = bool(_WAITING & set(func.tags)) and "output_size" not in kwargs
    if op in _INDEXING:
        if not is_on_device(args[0]):
            raise RuntimeError("indices should be on the cpu or on the same device as the tensor")
        indices = [index for index in args[1] if index is not None]
        masks = [index for index in indices if index.dtype == torch.bool]
        fills = len(args) > 2 and len(indices) == len(masks) == 1 and not args[2].ndim
        waits = bool(masks or strays) and not fills  # which is masked_fill_
        strays = [t for t in strays if not any(t is index for index in indices)]
    elif len(strays) == len(tensors) or "device" in kwargs:  # a factory
        return False
    written = func._schema.is_mutable and torch.is_tensor(args[0]) and not is_on_device(args[0])
    if written or any(t.ndim or op in _NO_SCALARS for t in strays):
        raise RuntimeError(f"Expected all tensors to be on the same device: {NAME}, cpu in {func}")
    return waits


def _copy_waits(op, args, kwargs):
    if op is aten._foreach_copy_ or kwargs.get("non_blocking") or args[2:3] == (True,):
        return False
    other = (kwargs.get("device") or args[0]) if op is aten._to_copy else args[1]
    return is_on_device(args[0]) != is_on_device(other)
