"""What makes the device pass for a GPU: its name, autocast, fused cells and NCCL's strictness."""

from functools import partial
from importlib.machinery import SourceFileLoader

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map

from . import NAME
from .rules import aten, is_on_device

# A part of CUDA's two lists for autocast.
_NARROW = "conv2d conv2d.padding linear matmul gru_cell scaled_dot_product_attention"
_WIDE = (
    "softmax.int log_softmax.int layer_norm softplus exp log rsqrt nll_loss "
    "binary_cross_entropy_with_logits"
)
_libraries, _nccl_groups = [], []


def install():
    _register_operators()
    _stand_in_for_nccl()
    _read_cuda_as_this_device()


def check_collective(leaves):
    """NCCL takes no CPU tensors."""
    group = dist.ProcessGroup.unbox(next(x for x in leaves if isinstance(x, torch.ScriptObject)))
    if group in _nccl_groups and not all(is_on_device(x) for x in leaves if torch.is_tensor(x)):
        raise RuntimeError("No backend type associated with device type cpu")


def _fused_gru_cell(input_gates, hidden_gates, state, input_bias, hidden_bias):
    reset, update, new = (input_gates + input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = (hidden_gates + hidden_bias).chunk(3, 1)
    new = (new + (reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (update + hidden_update).sigmoid() * (state - new), state.new_empty(0)


def _autocast(op, dtype, *args, **kwargs):
    def cast(x):
        eligible = torch.is_tensor(x) and x.is_floating_point() and x.dtype != torch.float64
        return x.to(dtype or torch.get_autocast_dtype(NAME)) if eligible else x

    key = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
    with torch._C._ExcludeDispatchKeyGuard(key):
        return op(*tree_map(cast, args), **kwargs)


def _register_operators():
    library, anything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([library, anything])
    library.impl("_thnn_fused_gru_cell", _fused_gru_cell, "AutogradPrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):  # so Module.to keeps Parameters, as on CUDA
        library.impl("_has_compatible_shallow_copy_type", lambda *_: True, key)
    anything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for dtype, names in ((None, _NARROW), (torch.float32, _WIDE)):
        for name in names.split():
            packet, _, overload = name.partition(".")
            op = getattr(getattr(aten, packet), overload or "default")
            library.impl(name, partial(_autocast, op, dtype), "AutocastPrivateUse1")


def _stand_in_for_nccl():
    start = dist.init_process_group

    def init_process_group(backend, device_id=None, **options):
        start("gloo", **options)
        if backend == "nccl":
            world = dist.group.WORLD
            gloo = world._get_backend(torch.device("cpu"))
            world._register_backend(torch.device(NAME), world.BackendType.GLOO, gloo)
            _nccl_groups.append(world)

    dist.init_process_group = init_process_group
    dist.distributed_c10d._get_object_coll_device = lambda group=None: (
        NAME if (group or dist.group.WORLD) in _nccl_groups else "cpu"
    )


def _read_cuda_as_this_device():
    get_code = SourceFileLoader.get_code

    def translated(self, name):
        if not name.startswith("fovtransforms."):
            return get_code(self, name)
        source = self.get_source(name).replace('"cuda"', f'"{NAME}"')
        return compile(source.replace("torch.cuda.", f"torch.{NAME}."), self.path, "exec")

    SourceFileLoader.get_code = translated
