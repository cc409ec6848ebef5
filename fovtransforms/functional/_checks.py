"""Scriptable argument checks. They read shapes alone, so they never wait for a GPU."""

import torch
from torch import Tensor
from torchvision.tv_tensors import TVTensor


def check_images(images: Tensor) -> None:
    """Require `[..., C, H, W]` of 1 to 4 channels, float or uint8."""
    if images.dim() < 3 or images.size(-3) < 1 or images.size(-3) > 4:
        hint = ""
        if images.dim() >= 3 and images.size(-1) <= 4:
            hint = "; if the channels come last, use images.movedim(-1, -3)"
        raise ValueError(
            "images must have shape [..., C, H, W] with 1 to 4 channels, "
            f"got {list(images.shape)}{hint}"
        )
    check_dtype(images)


def check_dtype(images: Tensor) -> None:
    if not images.is_floating_point() and images.dtype != torch.uint8:
        raise TypeError(f"images must be float or uint8, got {images.dtype}")


def check_per_image(name: str, values: Tensor, own: list[int], images: Tensor) -> None:
    """Require the shape `[..., *own]`, where "..." broadcasts against that of the images."""
    leading = values.dim() - len(own)
    if leading < 0 or list(values.shape[leading:]) != own:
        ending = ", ".join([f"{size}" for size in own])
        raise ValueError(f"{name} must have shape [..., {ending}], got {list(values.shape)}")
    for back in range(1, min(leading, images.dim() - 3) + 1):
        size, other = values.size(leading - back), images.size(-3 - back)
        if size != other and size != 1 and other != 1:
            raise ValueError(
                f"{name} of shape {list(values.shape)} must broadcast against the leading "
                f"dimensions of images of shape {list(images.shape)}"
            )


def as_coordinates(name: str, values: Tensor, length: int, images: Tensor) -> Tensor:
    """Per-image points or boxes as float32, on the images' device."""
    if not torch.jit.is_scripting():
        values = as_tensor(name, values)
    check_per_image(name, values, [length], images)
    return values.to(images.device, torch.float32)


def as_integers(name: str, values: int | Tensor, images: Tensor) -> Tensor:
    """One whole number for each image, or one for all, as int64 on the images' device."""
    if isinstance(values, int):
        return torch.full([], values, dtype=torch.int64, device=images.device)
    if not torch.jit.is_scripting():
        values = as_tensor(name, values)
    if values.is_floating_point():
        raise TypeError(f"{name} must be an int or a tensor of integers, got {values.dtype}")
    check_per_image(name, values, torch.jit.annotate(list[int], []), images)
    return values.to(images.device, torch.int64)


def check_deviation(name: str, value: float) -> None:
    if not (value >= 0 and value < float("inf")):
        raise ValueError(f"{name} must be finite and not negative, got {value}")


def as_tensor(name: str, values: object) -> Tensor:
    """A plain tensor from a tensor, an array or nested numbers. Eager code only."""
    if isinstance(values, Tensor):
        return values.as_subclass(Tensor) if isinstance(values, TVTensor) else values
    try:
        return torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be a tensor or numbers, got {values!r}") from None
