"""From a decoded image to a crop of a fixed size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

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


class Window(NamedTuple):
    """Where a crop lies in one image. A part of the image is resized, and some of that is kept.

    Attributes:
        part: Its left, top, width and height in the image.
        rows, columns: The part's resized length, the first pixel that is kept, and how many are.
        flip: Whether left and right are then swapped.
        reflect: Whether any overhang is reflected, rather than black.
    """

    part: tuple[int, int, int, int]
    rows: tuple[int, int, int]
    columns: tuple[int, int, int]
    flip: bool = False
    reflect: bool = False

    def matrix(self) -> np.ndarray:
        """The 3×3 matrix that takes (x, y, 1) from pixels of the image to pixels of the crop."""
        (x, y, width, height), (rows, top, _), (columns, left, kept) = self[:3]
        across, down = columns / width, rows / height
        matrix = np.array([(across, 0, -across * x - left), (0, down, -down * y - top), (0, 0, 1)])
        if self.flip:
            matrix[0] = (0, 0, kept) - matrix[0]
        return matrix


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
        return self.cut(pixels, self.window(*pixels.shape[:2]))

    def cut(self, pixels: np.ndarray, window: Window) -> np.ndarray:
        """A window of uint8 `pixels` `[H, W, 3 or 4]`, as `[3, height, width]`."""
        x, y, width, height = window.part
        part = torch.from_numpy(pixels[y : y + height, x : x + width])
        options = window.flip, window.reflect, self.interpolation == "bicubic"
        with torch.inference_mode():  # which skips the operator's autograd wrapper
            return ops.resized_crop.default(part, window.rows, window.columns, *options).numpy()

    def window(
        self, rows: int, columns: int, draw: list[float] | None = None, pad: int = 0
    ) -> Window:
        """The crop of an image of `rows` × `columns`, once it is resized.

        `draw` holds three uniform numbers, for the crop's x and y and the flip; without it the crop
        is central. A drawn crop may overhang by `pad` pixels, where the image is reflected.
        """
        height, width = self._resized(rows, columns)
        across, down = (None, None) if draw is None else draw[:2]
        flip = draw is not None and draw[2] < 0.5
        top = _first_kept(height - self.height, down, pad)
        left = _first_kept(width - self.width, across, pad)
        axes = (height, top, self.height), (width, left, self.width)
        return Window((0, 0, columns, rows), *axes, flip, pad > 0)

    def resized_window(self, rows: int, columns: int, draw: list[float]) -> Window:
        """As `window`, for torchvision's `RandomResizedCrop` of the whole image and a flip.

        `draw` goes on with an area and a shape for each try at a part that fits.
        """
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
        axes = (self.height, 0, self.height), (self.width, 0, self.width)
        return Window((left, top, width, height), *axes, draw[2] < 0.5)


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
