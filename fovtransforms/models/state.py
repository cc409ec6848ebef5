"""Using a caller's model and generators, and leaving them as they were."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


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
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        yield


def copy_modules(model: nn.Module) -> nn.Module:
    """A deep copy that shares the weights and buffers."""
    tensors = *model.parameters(), *model.buffers()
    return copy.deepcopy(model, {id(tensor): tensor for tensor in tensors})
