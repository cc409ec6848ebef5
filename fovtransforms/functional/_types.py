"""Carries PIL images and torchvision's tensor subclasses through operations on plain tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision import tv_tensors

from ..core.twins import needs_twins, use_twins

_WHITE_16_BIT = 65535


def is_untyped(leaf: Any) -> bool:
    """Whether `leaf` is a tensor that torchvision does not mark as an image, a mask or the like."""
    return isinstance(leaf, Tensor) and not isinstance(leaf, tv_tensors.TVTensor)


@torch.jit.unused
def is_plain(images: Any) -> bool:
    """Whether the operators can take `images` as they are. If not, go through `on_pixels`."""
    return is_untyped(images) and not needs_twins()


def pil_to_tensor(image: PIL.Image.Image) -> Tensor:
    """`[C, H, W]`: float32 for deep grey, else uint8 grey or RGB, with transparency as alpha."""
    if image.mode == "F":
        return torch.from_numpy(np.array(image))[None]
    if image.mode.startswith("I"):
        return torch.from_numpy(np.array(image, np.float32))[None] / _WHITE_16_BIT
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    mode += "A" if image.has_transparency_data else ""
    pixels = np.array(image if image.mode == mode else image.convert(mode))
    return torch.from_numpy(np.atleast_3d(pixels).transpose(2, 0, 1))


def tensor_to_pil(image: Tensor, mode: str) -> PIL.Image.Image:
    """The inverse of `pil_to_tensor`, for an image that came in `mode`."""
    if mode.startswith("I"):
        levels = (image[0].double() * _WHITE_16_BIT).round().numpy()
        if mode == "I":
            return PIL.Image.fromarray(levels.astype(np.int32))
        return PIL.Image.fromarray(levels.clip(0, _WHITE_16_BIT).astype(np.uint16))
    pixels = image.detach().numpy()
    return PIL.Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def unwrap(images: object, name: str = "images") -> Tensor:
    """The pixels of any kind of image, as a plain tensor."""
    if isinstance(images, PIL.Image.Image):
        return pil_to_tensor(images)
    if isinstance(images, tv_tensors.Image | tv_tensors.Video):
        return images.as_subclass(Tensor)
    if isinstance(images, Tensor) and is_untyped(images):
        return images
    hint = ""
    if isinstance(images, np.ndarray):
        hint = "; convert it with torchvision.transforms.v2.ToImage()"
    raise TypeError(f"{name} must be a tensor or a PIL image, got {type(images).__name__}{hint}")


def rewrap(result: Tensor, like: object) -> Any:
    """`result` as the type of `like`. Several views of a PIL image come as a list."""
    if isinstance(like, PIL.Image.Image):
        if result.dim() > 3:
            return [rewrap(view, like) for view in result]
        return tensor_to_pil(result, like.mode)
    return tv_tensors.wrap(result, like=like) if isinstance(like, tv_tensors.TVTensor) else result


def on_pixels(operation: Callable[..., Tensor], images: object, *arguments: Any) -> Any:
    """Call `operation(pixels, *arguments)`, on twins if need be; return the type that came in."""
    if needs_twins():
        with use_twins():
            return on_pixels(operation, images, *arguments)
    return rewrap(operation(unwrap(images), *arguments), images)
