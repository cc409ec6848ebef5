"""The kernels' rules for dtypes and memory formats, as the twins and shape rules need them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def to_float(images: Tensor) -> Tensor:
    """Float32 or wider, with uint8 scaled to [0, 1]."""
    if images.dtype == torch.uint8:
        return images.float() / 255
    return images if images.dtype == torch.float64 else images.float()


def from_float(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The inverse of `to_float`. Only uint8 is clamped."""
    if dtype == torch.uint8:
        values = (values * 255 + 0.5).nan_to_num(0.0).clamp(0, 255)
    return values.to(dtype)


def new_images(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Uninitialised images of `shape`, with the dtype, device and memory format of `like`."""
    if like.stride(-3) == 1 and like.stride(-1) > 1:
        first = len(shape) - 3
        order = [*range(first), first + 1, first + 2, first]
        return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)
    return like.new_empty(shape)


def as_output(values: Tensor, like: Tensor) -> Tensor:
    """A twin's float result, as a kernel would have stored it."""
    return new_images(like, values.shape).copy_(from_float(values, like.dtype))


def broadcast_shape(images: Tensor, *batches: Sequence[int]) -> list[int]:
    """The shape of `images` once its leading dimensions are broadcast against `batches`."""
    return [*torch.broadcast_shapes(images.shape[:-3], *batches), *images.shape[-3:]]


def count_colours(images: Tensor) -> int:
    """The channels that are not alpha."""
    return 1 if images.shape[-3] < 3 else 3


def adjoint_of(
    linear: Callable[[Tensor], Tensor], shape: Sequence[int], gradients: Tensor
) -> Tensor:
    """Apply the transpose of a linear map on images of `shape`."""
    values = to_float(gradients)
    # An operator runs below autograd, which only torch.func can enter again.
    pull_back = torch.func.vjp(linear, values.new_zeros(shape))[1]
    return as_output(pull_back(values)[0], gradients)
