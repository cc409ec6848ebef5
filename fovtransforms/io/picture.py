"""A decoded image file."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

#: Above the largest camera frames, and checked before anything is decoded.
MAX_PIXELS = 120_000_000

_WHITE_16_BIT = 65535


class Picture(NamedTuple):
    """An image's pixels, and what is needed to write another like it.

    Attributes:
        pixels: Upright `[H, W, C]`: grey or RGB, then any alpha. They are uint8, except that grey
            without alpha may be uint16, or float32 where white is 1.
        format: Pillow's name for the file's format.
        profile: The ICC colour profile, if there is one.
    """

    pixels: np.ndarray
    format: str
    profile: bytes | None = None

    def tensor(self) -> Tensor:
        """`[C, H, W]`, as the transforms take it: uint8, or float32 for deep grey."""
        pixels = torch.from_numpy(self.pixels).permute(2, 0, 1)
        return pixels / _WHITE_16_BIT if pixels.dtype == torch.uint16 else pixels

    def showing(self, image: Tensor) -> "Picture":
        """The inverse of `tensor`: a picture of `image`, with this depth, format and profile."""
        pixels = image.numpy().transpose(1, 2, 0)
        return self._replace(pixels=to_16_bit(pixels) if self.pixels.dtype == np.uint16 else pixels)


def check_size(width: int, height: int, subject: str = "") -> None:
    """Raise a ValueError, which starts with `subject`, for a size over `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise ValueError(f"{subject}over the limit of {MAX_PIXELS:,} pixels, at {width}×{height}")


def to_16_bit(pixels: np.ndarray) -> np.ndarray:
    """Deep pixels as uint16."""
    if pixels.dtype == np.uint16:
        return pixels
    return (pixels.clip(0, 1).astype(np.float64) * _WHITE_16_BIT).round().astype(np.uint16)


def to_8_bit(pixels: np.ndarray) -> np.ndarray:
    """Any pixels as uint8. Deep ones keep their high byte, as 16-bit colour does in Pillow."""
    return pixels if pixels.dtype == np.uint8 else (to_16_bit(pixels) >> 8).astype(np.uint8)
