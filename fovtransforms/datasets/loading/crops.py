"""From a decoded image to a square crop."""

import math
from functools import lru_cache

import numpy as np
import torch

from ..errors import DataError
from ..samples import Store

PRESETS = ("short-side", "margin", "squash")
_MOST_ELONGATED = 500


def short_side(preset: str, size: int) -> int:
    """The length to which a preset resizes an image's short side."""
    return round(size * 256 / 224) if preset == "margin" else size


def require_detail(store: Store, size: int, preset: str) -> None:
    """Refuse a crop that would enlarge what packing has shrunk."""
    if store.shrunk_to and store.shrunk_to < (needed := short_side(preset, size)):
        raise DataError(
            f"{store.path} was packed at a short side of {store.shrunk_to}, too small for this "
            f"size and preset. Pack it again with --short-side {needed}."
        )


def scaled_to(height: int, width: int, side: int) -> tuple[int, int]:
    """Height and width with the shorter at `side`, rounded as torchvision's `Resize` does."""
    if max(height, width) > _MOST_ELONGATED * min(height, width):
        raise ValueError(f"at {width}×{height}, its sides differ over {_MOST_ELONGATED}-fold")
    return side * height // min(height, width), side * width // min(height, width)


def resize(pixels: np.ndarray, shape: tuple[int, int], mode: str = "bilinear") -> np.ndarray:
    """Resize uint8 `[H, W, C]` as Pillow does, at several times its speed."""
    if shape == pixels.shape[:2]:
        return pixels
    image = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    image = torch.nn.functional.interpolate(image, shape, mode=mode, antialias=True)
    return image.numpy()[0].transpose(1, 2, 0)


def crop_into(
    out: np.ndarray, pixels: np.ndarray, preset: str, draw: list[float] | None, pad: int
) -> np.ndarray:
    """Resize `pixels` `[H, W, 3 or 4]` and write a crop of them to `out` `[3, S, S]`.

    `draw` holds three uniform numbers, for the crop's x and y and the flip; without it the crop is
    central. A drawn crop may overhang by `pad` pixels, where the image is reflected. Returns the
    3×3 matrix that takes (x, y, 1), in fractions of the image's sides, to pixels of the crop.
    """
    size = out.shape[-1]
    if preset == "squash":
        height = width = size
    else:
        height, width = scaled_to(pixels.shape[0], pixels.shape[1], short_side(preset, size))
    pixels = resize(pixels, (height, width))
    if draw is None:
        left, top, flip = round((width - size) / 2), round((height - size) / 2), False
    else:
        left = int(draw[0] * (width + 2 * pad - size + 1)) - pad
        top = int(draw[1] * (height + 2 * pad - size + 1)) - pad
        flip = draw[2] < 0.5
    if pad:
        window = pixels.take(_reflected(top, size, height), 0).take(
            _reflected(left, size, width), 1
        )
    else:
        window = pixels[top : top + size, left : left + size]
    out[:] = window[:, :: -1 if flip else 1, :3].transpose(2, 0, 1)
    x_row = (-width, 0, size + left) if flip else (width, 0, -left)
    return np.array([x_row, (0, height, -top), (0, 0, 1)], dtype=np.float64)


def resized_crop_into(out: np.ndarray, pixels: np.ndarray, draw: list[float]) -> np.ndarray:
    """As `crop_into`, for torchvision's `RandomResizedCrop` of the whole image and a flip.

    `draw` goes on with an area and a shape for each try at a window that fits.
    """
    rows, columns = pixels.shape[:2]
    for area, shape in zip(draw[3::2], draw[4::2], strict=True):
        area, ratio = rows * columns * (0.08 + 0.92 * area), (4 / 3) ** (2 * shape - 1)
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < width <= columns and 0 < height <= rows:
            left, top = int(draw[0] * (columns - width + 1)), int(draw[1] * (rows - height + 1))
            break
    else:
        width, height = min(columns, round(rows * 4 / 3)), min(rows, round(columns * 4 / 3))
        left, top = (columns - width) // 2, (rows - height) // 2
    window = np.ascontiguousarray(pixels[top : top + height, left : left + width])
    to_window = [(columns / width, 0, -left / width), (0, rows / height, -top / height), (0, 0, 1)]
    return crop_into(out, window, "squash", draw, 0) @ np.array(to_window)


@lru_cache(maxsize=256)
def _reflected(start: int, count: int, length: int) -> np.ndarray:
    """`count` indices from `start`, mirrored at the ends of an axis of this length."""
    margin = abs(start) + count
    return np.pad(np.arange(length), margin, mode="reflect")[margin + start :][:count]
