"""Scriptable argument checks. They read shapes alone, so they never wait for a GPU."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torchvision.tv_tensors import KeyPoints, TVTensor

from ..core.images import float_dtype
from ..core.twins import in_forward_mode

_INTEGERS = (int, numbers.Integral, torch.SymInt)  # int first, as an abstract class is slow to test
_PLANES_TO_CHECK = 24


def check_images(images: Tensor, name: str = "images") -> None:
    """Require `[..., C, H, W]` of 1 to 4 channels, float or uint8."""
    shape = images.shape
    if len(shape) < 3 or shape[-3] < 1 or shape[-3] > 4:
        hint = ""
        if images.dim() >= 3 and images.size(-1) <= 4:
            hint = f"; if the channels come last, use {name}.movedim(-1, -3)"
        raise ValueError(
            f"{name} must have shape [..., C, H, W] with 1 to 4 channels, "
            f"got {list(images.shape)}{hint}"
        )
    if images.dtype not in (torch.float32, torch.uint8, torch.bfloat16, torch.half, torch.double):
        raise TypeError(f"{name} must be float or uint8, got {images.dtype}")


def refuse_gradient(name: str, values: Tensor) -> None:
    """Raise for an argument that is being differentiated, if its gradient would be lost."""
    wanted = values.requires_grad and torch.is_grad_enabled()
    if not torch.jit.is_scripting():
        wanted = wanted or _has_tangent(values)
    if wanted:
        raise ValueError(
            f"{name} require a gradient, which this transform cannot give: pass {name}.detach(). "
            "Foveate, LogPolar, CorticalWarp and bilinear RWarp can learn where to look"
        )


def _has_tangent(values: Tensor) -> bool:
    if torch.compiler.is_compiling() or not in_forward_mode():
        return False
    return forward_ad.unpack_dual(values).tangent is not None


def point_out_range(images: Tensor) -> bool:
    """Warn of float images that are plainly normalised, or run to 255. Eager code only.

    Returns whether it looked, which it does only at real values on the CPU: that needs no wait.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(images) is not Tensor:
        return False
    if not images.is_cpu or images.numel() == 0 or torch.func.debug_unwrap(images) is not images:
        return False
    if not images.is_floating_point():
        return True
    # Noise leaves [0, 1] by right, but its mean over a block of 16×16 stays near the image's.
    planes = images.detach().reshape(-1, *images.shape[-2:])[:_PLANES_TO_CHECK].float()
    blocks = max(images.shape[-2] // 16, 1), max(images.shape[-1] // 16, 1)
    low, high = map(float, torch.nn.functional.adaptive_avg_pool2d(planes, blocks).aminmax())
    if high > 8 and low > -0.5:
        warnings.warn("images seem to run to 255: divide them by 255, or pass uint8", stacklevel=2)
    elif (low < -0.5 or high > 1.5) and planes[0].numel() >= 256:
        warnings.warn("images seem to be normalised: pass them in [0, 1]", stacklevel=2)
    return True


def _check_ending(name: str, values: Tensor, own: list[int]) -> None:
    shape = list(values.shape)
    if len(shape) < len(own) or shape[len(shape) - len(own) :] != own:
        ending = ", ".join([f"{size}" for size in own])
        raise ValueError(f"{name} must have shape [..., {ending}], got {list(values.shape)}")


def check_per_image(name: str, values: Tensor, own: list[int], images: Tensor) -> None:
    """Require the shape `[..., *own]`, where "..." broadcasts against that of the images."""
    _check_ending(name, values, own)
    leading, image_leading = values.dim() - len(own), images.dim() - 3
    if leading == 0 or image_leading == 0:
        return
    if leading > image_leading and images.size(0) > 1 and values.size(0) == images.size(0):
        # Broadcasting aligns the last dimensions, and would pair every image with every row.
        raise ValueError(
            f"{name} of shape {list(values.shape)} is ambiguous for images of shape "
            f"{list(images.shape)}: drop its extra dimension, or pass images[:, None]"
        )
    for back in range(1, min(leading, image_leading) + 1):
        size, other = values.size(leading - back), images.size(-3 - back)
        if size != other and size != 1 and other != 1:
            raise ValueError(
                f"{name} of shape {list(values.shape)} must broadcast against the leading "
                f"dimensions of images of shape {list(images.shape)}"
            )


def as_coordinates(
    name: str, values: Tensor, length: int, images: Tensor, broadcast: bool = True
) -> Tensor:
    """Per-image points or boxes as float32 (float64 for such images), on the images' device."""
    if not torch.jit.is_scripting():
        values = as_points(name, values, images)
    if broadcast:
        check_per_image(name, values, [length], images)
    else:
        _check_ending(name, values, [length])
    return values.to(images.device, float_dtype(images))


def as_points(name: str, values: Any, images: Tensor) -> Tensor:
    """Coordinates as a plain tensor. Eager code only."""
    if isinstance(values, KeyPoints):
        return as_tensor(name, values) + 0.5  # torchvision counts them in pixel indices
    is_flat = isinstance(values, (tuple, list)) and all(isinstance(v, (int, float)) for v in values)
    if is_flat and values:
        return filled(list(map(float, values)), float_dtype(images), images.device)
    return as_tensor(name, values)


def filled(entries: list[float], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A short vector, made on the device: a copy from the host would wait for it."""
    return torch.stack([torch.full([], number, dtype=dtype, device=device) for number in entries])


def as_integers(name: str, values: int | Tensor, images: Tensor) -> Tensor:
    """One whole number for each image, or one for all, as int64 on the images' device."""
    if isinstance(values, int):
        return torch.full([], values, dtype=torch.int64, device=images.device)
    values = as_int64(name, values, images)
    check_per_image(name, values, torch.jit.annotate(list[int], []), images)
    return values


def as_int64(name: str, values: Tensor, images: Tensor) -> Tensor:
    if not torch.jit.is_scripting():
        values = as_tensor(name, values)
    if values.numel() > 0 and (values.is_floating_point() or values.dtype == torch.bool):
        raise TypeError(f"{name} must hold integers, got {values.dtype}")
    return values.to(images.device, torch.int64)


def as_pair(name: str, value: int | list[int]) -> list[int]:
    """(height, width) or (rows, columns), from one positive int or two."""
    if not torch.jit.is_scripting():
        return parse_pair(name, value)
    return _checked_pair(name, [value, value] if isinstance(value, int) else value)


def parse_pair(name: str, value: Any) -> list[int]:
    """`as_pair` for any integers in any sequence. Eager code only."""
    pair = list(value) if isinstance(value, Sequence) else [value, value]
    if not all(isinstance(number, _INTEGERS) for number in pair):
        raise TypeError(f"{name} must be an int, or two of them, got {value!r}")
    return _checked_pair(name, [int(number) for number in pair])


def _checked_pair(name: str, pair: list[int]) -> list[int]:
    if len(pair) != 2 or min(pair) < 1:
        raise ValueError(f"{name} must be a positive int, or two of them, got {pair}")
    return pair


def check_deviation(name: str, value: float) -> None:
    if not (value >= 0 and value < float("inf")):
        raise ValueError(f"{name} must be finite and not negative, got {value}")


def check_positive(name: str, value: float | None) -> None:
    if value is not None and not (value > 0 and value < float("inf")):
        raise ValueError(f"{name} must be positive and finite, got {value}")


def as_tensor(name: str, values: object) -> Tensor:
    """A plain tensor from a tensor, an array or nested numbers. Eager code only."""
    if isinstance(values, Tensor):
        return values.as_subclass(Tensor) if isinstance(values, TVTensor) else values
    try:
        return torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be a tensor or numbers, got {values!r}") from None
