"""The backgrounds that `ForegroundComposite` draws from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as v2_functional

from ..core.images import count_colours, from_float, to_float
from ..functional._checks import check_images
from ..functional._types import unwrap

#: A folder's images are held in memory at this side, in uint8.
FOLDER_SIDE = 256
MAX_FOLDER_IMAGES = 20_000


def as_channels(images: Tensor, channels: int) -> Tensor:
    """Float grey or RGB images, with opaque alpha for two or four channels."""
    colours = to_float(images[..., : count_colours(images), :, :])
    if channels < 3:
        colours = colours.mean(-3, keepdim=True)
    elif colours.size(-3) == 1:
        colours = torch.cat([colours, colours, colours], -3)
    if channels % 2 == 0:
        colours = torch.cat([colours, torch.ones_like(colours[..., :1, :, :])], -3)
    return colours


def _fit(image: Tensor, size: Sequence[int]) -> Tensor:
    check_images(image, "backgrounds")
    return v2_functional.resize(as_channels(image, 3), list(size)).reshape(-1, 3, *size)


def load_backgrounds(backgrounds: Any) -> Tensor:
    """`[N, C, H, W]`, from a folder, an image, a stack of them, or a list."""
    if isinstance(backgrounds, str | os.PathLike):
        backgrounds = _read(Path(backgrounds))
    if isinstance(backgrounds, Sequence):
        images = [unwrap(image, "backgrounds") for image in backgrounds]
        fitted = [_fit(image, images[0].shape[-2:]) for image in images]
        stack = torch.cat(fitted) if images else torch.empty(0, 3, 1, 1)
    else:
        stack = unwrap(backgrounds, "backgrounds")
        check_images(stack, "backgrounds")
    if stack.numel() == 0:
        raise ValueError("backgrounds must hold at least one image")
    return stack.reshape(-1, *stack.shape[-3:])


def _read(source: Path) -> Tensor:
    """An image, or a folder of them."""
    from ..io.images import list_images, read_picture  # so that `import fovtransforms` is quick

    if not source.is_dir():
        return read_picture(source).tensor()
    paths = list_images(source)
    if not 0 < len(paths) <= MAX_FOLDER_IMAGES:
        raise ValueError(
            f"backgrounds must be a folder of 1 to {MAX_FOLDER_IMAGES:,} images, "
            f"but {source} has {len(paths):,}"
        )
    stack = torch.empty(len(paths), 3, FOLDER_SIDE, FOLDER_SIDE, dtype=torch.uint8)
    for slot, path in zip(stack, paths, strict=True):
        image = read_picture(path, at_least=FOLDER_SIDE).tensor()
        slot.copy_(from_float(_fit(image, slot.shape[-2:])[0], torch.uint8))
    return stack
