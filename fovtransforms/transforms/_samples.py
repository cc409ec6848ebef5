"""Finds the images among the leaves of a torchvision sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision import tv_tensors

from ..functional._checks import check_images
from ..functional._types import is_untyped, on_pixels, unwrap

IMAGES = (PIL.Image.Image, tv_tensors.Image, tv_tensors.Video)
ANNOTATIONS = (tv_tensors.Mask, tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)


def find_images(leaves: list[Any]) -> list[Any]:
    """As in torchvision, the first plain tensor is the image only if nothing is typed as one."""
    typed = [leaf for leaf in leaves if isinstance(leaf, IMAGES)]
    return typed or [leaf for leaf in leaves if is_untyped(leaf)][:1]


def size_of(image: Any) -> tuple[int, ...]:
    """(H, W)."""
    return image.size[::-1] if isinstance(image, PIL.Image.Image) else tuple(image.shape[-2:])


def refuse_ambiguous(leaves: list[Any]) -> None:
    """Raise for leaves that torchvision would pass over, or mistake, in silence."""
    images = [image for image in find_images(leaves) if len(size_of(image)) == 2]
    for leaf in leaves:
        is_array = isinstance(leaf, np.ndarray) and leaf.ndim >= 2
        if is_array and (leaf.ndim > 2 or not images or leaf.shape == size_of(images[0])):
            raise TypeError(
                f"the sample holds a NumPy array of shape {list(leaf.shape)}, which would be "
                "skipped; convert it with v2.ToImage() or tv_tensors.Mask()"
            )
    if images and is_untyped(images[0]):
        _refuse_likelier_image(images[0], leaves)
    for image in images[1:]:
        if isinstance(image, PIL.Image.Image) and image.mode in ("P", "1"):
            raise TypeError(
                f"the sample holds a further PIL image of mode {image.mode}, which may be a mask; "
                'wrap it in tv_tensors.Mask(), or call .convert("RGB") on it'
            )


def _refuse_likelier_image(first: Tensor, leaves: list[Any]) -> None:
    """Points `[B, K, 2]` and masks `[B, H, W]` pass for one image when B is at most 4."""
    for leaf in filter(is_untyped, leaves):
        if leaf.dim() < 3 or leaf.shape[-3] > 4 or min(size_of(leaf)) <= 4:
            continue
        is_batch_of_it = leaf.dim() > first.dim() and len(leaf) == len(first)
        if min(size_of(first)) <= 4 or is_batch_of_it:
            raise TypeError(
                f"the sample's first plain tensor, of shape {list(first.shape)}, would be taken "
                f"for the image in place of the one of shape {list(leaf.shape)}; put the image "
                "first, or wrap it in tv_tensors.Image()"
            )


def _describe(image: Any) -> tuple[list[int], torch.device]:
    if isinstance(image, PIL.Image.Image):
        return [len(image.getbands()), image.height, image.width], torch.device("cpu")
    check_images(unwrap(image))
    return list(image.shape), image.device


def shape_to_draw_for(leaves: list[Any]) -> tuple[list[int], torch.device]:
    """The shape and device of a sample's images, with the frames of a video counted as one.

    Raises:
        TypeError: If there is no image.
        ValueError: If the images, which share one draw, differ in size or in leading dimensions.
    """
    images = find_images(leaves)
    if not images:
        raise TypeError("the sample must hold an image: a tensor, a PIL image or a Video")
    (shape, device), *others = map(_describe, images)
    for other, _ in others:
        if other[:-3] != shape[:-3] or other[-2:] != shape[-2:]:
            raise ValueError(f"the images of a sample must match in size, got {shape} and {other}")
    if isinstance(images[0], tv_tensors.Video):
        shape[-4] = 1
    return shape, device


def on_typed(run: Callable[..., Tensor], draw: Callable[..., Any], images: Any, *given: Any) -> Any:
    """`run(pixels, *given, params)` on a PIL image or a tensor subclass, which keeps its type."""
    unwrap(images)  # refuses what is no image
    return on_pixels(run, images, *given, draw(*shape_to_draw_for([images])))
