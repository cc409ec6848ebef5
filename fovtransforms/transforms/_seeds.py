"""Seeds for the core's noise."""

import operator

import torch
from torch import Tensor


def parse_seed(name: str, seed: int | None) -> int | None:
    if seed is None:
        return None
    if not hasattr(seed, "__index__") or not -(2**63) <= seed < 2**63:
        raise ValueError(f"{name} must be None or an int that fits int64, got {seed!r}")
    return operator.index(seed)


def draw_seeds(fixed: int | None, shape: list[int], device: torch.device) -> Tensor:
    """A seed for each image of `shape` from torch's generator, unless one is fixed for all."""
    if fixed is None:
        return torch.randint(1 << 62, shape[:-3], device=device)
    return torch.full(shape[:-3], fixed, dtype=torch.int64, device=device)
