"""Using a caller's model and generators, and leaving them as they were."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode, then give each of its modules its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def own_random_state() -> Iterator[None]:
    """Give the caller its generators back afterwards. Seeding torch seeds every GPU."""
    # The driver may list GPUs that this torch cannot use.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    with torch.random.fork_rng(devices=range(gpus)):
        yield


def copy_modules(model: Model, share_weights: bool = True) -> Model:
    """A deep copy of any module: scripted, traced, pruned or weight-normalised too.

    With `share_weights` its parameters and buffers are the very same tensors, so moving or freezing
    them acts on both models.
    """
    shared = [*model.parameters(), *model.buffers()] if share_weights else []
    memo: dict[int, Any] = {id(tensor): tensor for tensor in shared}
    # Pruning and weight_norm keep a weight that they compute before each call. It cannot be copied
    # with its graph, and the copy's next call computes its own.
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach()
    with torch.no_grad():  # or a scripted module's new weights would be functions of its old ones
        twin = copy.deepcopy(model, memo)
    for original, copied in zip(model.modules(), twin.modules(), strict=True):
        if share_weights and isinstance(copied, torch.jit.ScriptModule):  # which ignores `memo`
            parameters = original.named_parameters(recurse=False)
            for name, tensor in (*parameters, *original.named_buffers(recurse=False)):
                setattr(copied, name, tensor)
    return twin
