"""The two ways in which an operator serves `torch.func.vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def by_broadcasting(
    operator: Callable[..., Tensor],
    arguments: Sequence[Any],
    mapped_dims: Sequence[Any],
    own_dims: Sequence[int],
) -> Tensor:
    """One call, in which the mapped dimension is the first leading one."""
    places = [place for place, value in enumerate(arguments) if isinstance(value, Tensor)]
    aligned, leading = list(arguments), {}
    for place, own in zip(places, own_dims, strict=False):  # optional tensors come last
        values, dim = arguments[place], mapped_dims[place]
        aligned[place] = values[None] if dim is None else values.movedim(dim, 0)
        leading[place] = aligned[place].dim() - own
    for place, count in leading.items():
        for _ in range(max(leading.values()) - count):
            aligned[place] = aligned[place].unsqueeze(1)
    return operator(*aligned)


def by_looping(
    operator: Callable[..., Tensor], arguments: Sequence[Any], mapped_dims: Sequence[Any], size: int
) -> Tensor:
    """A call for each slice."""
    slices = [
        value.unbind(dim) if isinstance(dim, int) else [value] * size
        for value, dim in zip(arguments, mapped_dims, strict=True)
    ]
    return torch.stack([operator(*call) for call in zip(*slices, strict=True)])
