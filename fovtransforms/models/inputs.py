"""The images that every model takes."""

import torch
from torch import Tensor

from ..functional._checks import point_out_range


def as_float(images: Tensor, dtype: torch.dtype) -> Tensor:
    """Check a batch of images, and return it in [0, 1] as `dtype`."""
    if not torch.jit.is_scripting():
        _require_tensor(images)
    if images.ndim != 4 or images.shape[1] != 3:
        raise ValueError(f"images must be [B, 3, H, W], not {list(images.shape)}")
    if images.dtype == torch.uint8:
        return images.to(dtype) / 255
    if not images.is_floating_point():
        raise TypeError(f"images must be float in [0, 1] or uint8, not {images.dtype}")
    if not torch.jit.is_scripting():
        point_out_range(images)
    return images.to(dtype)


def _require_tensor(images: object) -> None:
    if not isinstance(images, Tensor):
        raise TypeError(
            f"images must be a tensor [B, 3, H, W], not a {type(images).__name__}. For files and "
            "PIL images, models.predict(model, images) resizes and crops as the model expects, "
            "and models.prepare_images(model, images) gives that tensor"
        )
