"""The device itself: its storage, and the mode that runs each operator on the CPU."""

from contextlib import nullcontext
from functools import partial

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from . import NAME, likeness, rules
from .rules import aten, is_on_device

_META = torch._C.DispatchKeySet(torch._C.DispatchKey.Meta)


def _point(tensor, storage, *layout):
    aten.set_.source_Storage_storage_offset.redispatch(_META, tensor, storage, *layout)
    return tensor


def _storage_for(host):
    tensor = torch._C._acc.create_empty_tensor((0,), torch.uint8)
    with torch._C._DisableTorchDispatch():
        _point(tensor, tensor.untyped_storage(), 0, [host.nbytes()], [1])
    storage = tensor.untyped_storage()
    storage.host = host
    return storage


class _Call:
    """Takes one operator's arguments down to the CPU, and its results up again."""

    def __init__(self, mutates):
        self.mutates, self.originals, self.storages = mutates, {}, {}

    def down(self, value):
        if isinstance(value, torch.UntypedStorage) and hasattr(value, "host"):
            self.storages[value.host._cdata] = value
            return value.host
        if not is_on_device(value):
            return value
        if isinstance(value, torch.device):
            return torch.device("cpu")
        layout = value.storage_offset(), value.shape, value.stride()
        host = torch.empty(0, dtype=value.dtype).set_(self.down(value.untyped_storage()), *layout)
        self.originals[id(host)] = value, host
        return host

    def up(self, host):
        if not torch.is_tensor(host):
            return host
        if self.mutates and id(host) in self.originals:
            return self.originals[id(host)][0]
        return self.follow(torch._C._acc.create_empty_tensor((0,), host.dtype), host)

    def follow(self, tensor, host):
        """Give `tensor` the storage and layout of `host`."""
        if (key := host.untyped_storage()._cdata) not in self.storages:
            self.storages[key] = _storage_for(host.untyped_storage())
        layout = host.storage_offset(), host.shape, host.stride()
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return _point(tensor, self.storages[key], *layout)


class _OnTheCpu(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        if func.namespace == "c10d":
            likeness.check_collective(leaves)
        if not any(map(is_on_device, leaves)):
            return func(*args, **kwargs)
        rules.check(func, args, kwargs, [leaf for leaf in leaves if torch.is_tensor(leaf)])

        call = _Call(mutates=func._schema.is_mutable or func.namespace == "c10d")
        result = func(*tree_map(call.down, args), **tree_map(call.down, kwargs))
        reshapes = torch.Tag.inplace_view in func.tags or func.overloadpacket is aten.set_
        if reshapes or "out" in kwargs:
            for tensor, host in call.originals.values():
                call.follow(tensor, host)
        to_host = kwargs.get("device") is not None and not is_on_device(kwargs["device"])
        if to_host or (func is aten.copy_.default and args[0].is_cpu):
            return result
        return tree_map(call.up, result)


def _device_module():
    """What stands in for `torch.cuda`."""
    module = backend_registration._DummyBackendModule()
    for name in ("set_device", "manual_seed", "set_rng_state", "get_rng_state", "synchronize"):
        setattr(module, name, lambda *_: None)
    module.device = lambda _: nullcontext()
    module.device_count = lambda: 8
    module.is_bf16_supported = lambda **_: True
    module.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    return module


def _let_storages_be_saved_and_copied():
    storage = torch.UntypedStorage
    clone, data_ptr = storage.clone, storage.data_ptr
    storage.cpu = lambda self: getattr(self, "host", self)
    storage.data_ptr = lambda self: data_ptr(self.cpu())
    storage.clone = lambda s: _storage_for(clone(s.host)) if hasattr(s, "host") else clone(s)
    torch.serialization.register_package(
        0, lambda _: None, lambda host, to: _storage_for(host) if to.startswith(NAME) else None
    )


def install():
    """Make the device. Call this before importing fovtransforms."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, _device_module())
    torch._C._set_only_lift_cpu_tensors(True)  # or torch.tensor(device=) would bypass the mode
    torch.autograd.set_multithreading_enabled(False)
    torch.Tensor.pin_memory = lambda self: self.clone()
    torch.random.fork_rng = partial(torch.random.fork_rng, device_type=NAME)  # 2.11 assumes CUDA
    _let_storages_be_saved_and_copied()
    likeness.install()
    _OnTheCpu().__enter__()
