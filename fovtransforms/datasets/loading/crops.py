"""From a decoded image to a crop of a fixed size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch

from ..._utils.checks import check_choice
from ...core.library import ops
from ..errors import DataError
from ..samples import Store

Interpolation = Literal["bilinear", "bicubic"]
PRESETS = ("short-side", "margin", "squash")
"""The ways to resize an image before its crop, which `make_loader` describes."""
_LARGEST_SIZE = 4096
_MOST_ELONGATED = 500


@dataclass(frozen=True)
class Crop:
    """How images are resized and cut to `height` × `width`. The rest is as in `make_loader`."""

    height: int
    width: int
    preset: str = "short-side"
    interpolation: Interpolation = "bilinear"
    crop_ratio: float | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, PRESETS)
        check_choice("interpolation", self.interpolation, get_args(Interpolation))
        for side in self.size:
            if not hasattr(side, "__index__") or not 1 <= side <= _LARGEST_SIZE:
                raise ValueError(f"size must be from 1 to {_LARGEST_SIZE}, not {side}.")
        if self.crop_ratio is not None and not 0.1 <= self.crop_ratio <= 2:
            raise ValueError(f"crop_ratio must be from 0.1 to 2, not {self.crop_ratio}.")

    @classmethod
    def of(
        cls,
        size: int | Sequence[int],
        preset: str = "short-side",
        interpolation: Interpolation = "bilinear",
        crop_ratio: float | None = None,
    ) -> "Crop":
        """The crop for a `size` that is a side, or (height, width)."""
        sides = tuple(size) if isinstance(size, Sequence) else (size, size)
        if len(sides) != 2:
            raise ValueError(f"size must be a side or (height, width), not {size}.")
        return cls(sides[0], sides[1], preset, interpolation, crop_ratio)

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def _frame(self) -> list[int]:
        """The height and width that a resized image must cover."""
        if self.crop_ratio is not None:
            return [max(1, math.floor(side / self.crop_ratio)) for side in self.size]
        return [round(side * 256 / 224) if self.preset == "margin" else side for side in self.size]

    def _resized(self, rows: int, columns: int) -> tuple[int, int]:
        height, width = self._frame()
        if self.preset == "squash":
            return height, width
        if height == width:
            return scaled_to(rows, columns, height)
        _require_compact(rows, columns)
        shrink = min(rows / height, columns / width)
        return round(rows / shrink), round(columns / shrink)

    def require_detail(self, store: Store) -> None:
        """Refuse a crop that would enlarge what packing has shrunk."""
        if store.shrunk_to and store.shrunk_to < (needed := min(self._frame())):
            raise DataError(
                f"{store.path} was packed at a short side of {store.shrunk_to}, too small for this "
                f"size and preset. Pack it again with --short-side {needed}."
            )

    def central(self, pixels: np.ndarray) -> np.ndarray:
        """The evaluation crop of uint8 `pixels` `[H, W, 3 or 4]`, as `[3, height, width]`."""
        crop = np.empty((3, *self.size), np.uint8)
        self.into(crop, pixels)
        return crop

    def into(
        self, out: np.ndarray, pixels: np.ndarray, draw: list[float] | None = None, pad: int = 0
    ) -> np.ndarray:
        """Resize `pixels` `[H, W, 3 or 4]` and write a crop of them to `out` `[3, height, width]`.

        `draw` holds three uniform numbers, for the crop's x and y and the flip; without it the crop
        is central. A drawn crop may overhang by `pad` pixels, where the image is reflected. Returns
        the 3×3 matrix that takes (x, y, 1), in fractions of the image's sides, to pixels of `out`.
        """
        rows, columns = self._resized(*pixels.shape[:2])
        across, down, flip = (None, None, False) if draw is None else (*draw[:2], draw[2] < 0.5)
        top = _first_kept(rows - self.height, down, pad)
        left = _first_kept(columns - self.width, across, pad)
        axes = [rows, top, self.height], [columns, left, self.width]
        options = flip, pad > 0, self.interpolation == "bicubic"
        with torch.inference_mode():  # which skips the operator's autograd wrapper
            out[:] = ops.resized_crop.default(torch.from_numpy(pixels), *axes, *options).numpy()
        x_row = (-columns, 0, self.width + left) if flip else (columns, 0, -left)
        return np.array([x_row, (0, rows, -top), (0, 0, 1)], dtype=np.float64)

    def resized_into(self, out: np.ndarray, pixels: np.ndarray, draw: list[float]) -> np.ndarray:
        """As `into`, for torchvision's `RandomResizedCrop` of the whole image and a flip.

        `draw` goes on with an area and a shape for each try at a window that fits.
        """
        rows, columns = pixels.shape[:2]
        oblong = self.width / self.height
        for area, shape in zip(draw[3::2], draw[4::2], strict=True):
            area, ratio = rows * columns * (0.08 + 0.92 * area), oblong * (4 / 3) ** (2 * shape - 1)
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < width <= columns and 0 < height <= rows:
                left, top = int(draw[0] * (columns - width + 1)), int(draw[1] * (rows - height + 1))
                break
        else:
            width = min(columns, max(1, round(rows * oblong * 4 / 3)))
            height = min(rows, max(1, round(columns / oblong * 4 / 3)))
            left, top = (columns - width) // 2, (rows - height) // 2
        window = pixels[top : top + height, left : left + width]
        to_window = [(columns / width, 0, -left / width), (0, rows / height, -top / height)]
        squash = Crop(self.height, self.width, "squash", self.interpolation)
        return squash.into(out, window, draw) @ np.array([*to_window, (0, 0, 1)])


def _first_kept(spare: int, uniform: float | None, pad: int) -> int:
    """Where a crop starts on an axis with `spare` pixels more than it needs."""
    if spare < 0:  # A `crop_ratio` over 1 leaves the image smaller than the crop, on black.
        return -(-spare // 2)
    return round(spare / 2) if uniform is None else int(uniform * (spare + 2 * pad + 1)) - pad


def scaled_to(height: int, width: int, side: int) -> tuple[int, int]:
    """Height and width with the shorter at `side`, rounded as torchvision's `Resize` does."""
    _require_compact(height, width)
    return side * height // min(height, width), side * width // min(height, width)


def _require_compact(height: int, width: int) -> None:
    if max(height, width) > _MOST_ELONGATED * min(height, width):
        raise ValueError(f"at {width}×{height}, its sides differ over {_MOST_ELONGATED}-fold")


def resize(
    pixels: np.ndarray, shape: tuple[int, int], mode: Interpolation = "bilinear"
) -> np.ndarray:
    """Resize uint8 `[H, W, C]` as Pillow does, at several times its speed."""
    if shape == pixels.shape[:2]:
        return pixels
    image = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    image = torch.nn.functional.interpolate(image, shape, mode=mode, antialias=True)
    return image.numpy()[0].transpose(1, 2, 0)
