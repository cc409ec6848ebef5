"""Copies between devices."""

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device`, without waiting for a CUDA GPU to finish its work.

    Any other copy waits. Apple's GPUs would read `tensor` later, when it may have been freed.
    """
    return tensor.to(device, non_blocking=device.type == "cuda")
