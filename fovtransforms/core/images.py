"""The kernels' rules for dtypes and memory formats, as the twins and shape rules need them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def to_float(images: Tensor) -> Tensor:
    """Float32 or wider, with uint8 scaled to [0, 1]."""
    if images.dtype == torch.uint8:
        return images.float() / 255
    return images.to(float_dtype(images))


def from_float(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The inverse of `to_float`. Only uint8 is clamped."""
    if dtype == torch.uint8:
        values = (values * 255 + 0.5).nan_to_num(0.0).clamp(0, 255)
    return values.to(dtype)


def is_channels_last(images: Tensor) -> bool:
    return images.stride(-3) == 1 and images.stride(-1) > 1


def new_images(like: Tensor, shape: Sequence[int], as_float: bool = False) -> Tensor:
    """Uninitialised images of `shape`, with the dtype, device and memory format of `like`."""
    dtype = float_dtype(like) if as_float else like.dtype
    if is_channels_last(like):
        first = len(shape) - 3
        order = [*range(first), first + 1, first + 2, first]
        return torch.empty_permuted(shape, order, dtype=dtype, device=like.device)
    return like.new_empty(shape, dtype=dtype)


def as_output(values: Tensor, like: Tensor, as_float: bool = False) -> Tensor:
    """A twin's float result, as a kernel would have stored it."""
    values = from_float(values, float_dtype(like) if as_float else like.dtype)
    if is_channels_last(like):
        return values.movedim(-3, -1).clone(memory_format=torch.contiguous_format).movedim(-1, -3)
    return values.clone(memory_format=torch.contiguous_format)


def broadcast_shape(images: Tensor, *batches: Sequence[int]) -> list[int]:
    """The shape of `images` once its leading dimensions are broadcast against `batches`."""
    return [*torch.broadcast_shapes(images.shape[:-3], *batches), *images.shape[-3:]]


def count_colours(images: Tensor) -> int:
    """The channels that are not alpha."""
    return 1 if images.shape[-3] < 3 else 3


def float_dtype(images: Tensor) -> torch.dtype:
    """The dtype of `to_float(images)`, and of coordinates on those images."""
    return torch.float64 if images.dtype == torch.float64 else torch.float32


def pull_back(function: Callable[[Tensor], Tensor], at: Tensor, gradients: Tensor) -> Tensor:
    """The gradient of `function`, from inside an operator."""
    # Operators run below autograd. Leaving inference mode turns it on again.
    with torch.inference_mode(False), torch.enable_grad():
        leaf = at.detach().clone().requires_grad_()
        result = function(leaf)
        return torch.autograd.grad(result, leaf, to_float(gradients.detach()).expand_as(result))[0]


def adjoint_of(
    linear: Callable[[Tensor], Tensor], shape: Sequence[int], gradients: Tensor
) -> Tensor:
    """Apply the transpose of a linear map on float images of `shape`."""
    return pull_back(linear, gradients.new_zeros(shape, dtype=float_dtype(gradients)), gradients)


def nan_unless(valid: Tensor, images: Tensor) -> Tensor:
    """What stands in for an error, where a check would wait for the device."""
    return torch.where(valid[..., None, None, None], images, torch.nan)
