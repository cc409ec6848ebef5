"""The digest by which a run knows again the weights that it started from."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor


def weights_digest(tensors: Iterable[Tensor]) -> str:
    """Runs store this value, so it must never change."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:16]
