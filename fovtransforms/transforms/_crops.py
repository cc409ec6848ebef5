"""Windows around a fixation."""

import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.images import from_float, is_channels_last, to_float
from ..functional import glimpse
from ..functional._checks import parse_pair
from ._fixating import FixatingTransform, Fixation
from ._geometric import GeometricTransform, Params, Size


def _window(fixations: Tensor, height: int, width: int) -> Tensor:
    """The whole-pixel box whose centre is nearest the fixation. A fractional one would blur."""
    if height == width:  # in fewer calls, which count on a small image
        corner = (fixations - (width - 1) / 2).floor()
        return torch.cat([corner, corner + width], -1)
    left = (fixations[..., 0] - (width - 1) / 2).floor()
    top = (fixations[..., 1] - (height - 1) / 2).floor()
    return torch.stack([left, top, left + width, top + height], -1)


class GlimpseCrop(GeometricTransform, FixatingTransform):
    """Crop a window around a fixation, and resize it. Any overhang is black.

    Masks, boxes and key points move with the image. There is no antialiasing.

    Args:
        size: The result's side, or its (height, width).
        window: The side, or (height, width), of the window in the input. Default: `size`.
        fixation: As in `RBlur`.

    Example:
        >>> GlimpseCrop(32, window=96)(torch.rand(8, 3, 224, 224)).shape
        torch.Size([8, 3, 32, 32])
    """

    def __init__(
        self,
        size: int | Sequence[int],
        window: int | Sequence[int] | None = None,
        fixation: Fixation = "random",
    ) -> None:
        super().__init__(fixation)
        self.size = parse_pair("size", size)
        self.window = self.size if window is None else parse_pair("window", window)

    def _boxes(self, params: dict[str, Tensor]) -> Tensor:
        return _window(params["fixations"], self.window[0], self.window[1])

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        return glimpse(images, self._boxes(params), self.size)

    def output_size(self, size: Size) -> Size:
        return self.size[0], self.size[1]

    def move_masks(self, masks: Tensor, params: Params) -> Tensor:
        return glimpse(masks, self._boxes(params), self.size, sampling="nearest")

    def move_points(self, points: Tensor, params: Params, size: Size) -> Tensor:
        scale = points.new_tensor([self.size[1] / self.window[1], self.size[0] / self.window[0]])
        return (points - self._boxes(params)[..., :2]) * scale

    def move_boxes(self, boxes: Tensor, params: Params, size: Size) -> Tensor:
        return torch.cat([self.move_points(xy, params, size) for xy in boxes.split(2, -1)], -1)


class CorticalCrops(GeometricTransform, FixatingTransform):
    """Vuyyuru et al.'s cortical views: nested squares around a fixation, all reduced to one size.

    A square t times `size` is blurred with σ = t/2 and keeps every t-th pixel. Any overhang is
    black. The result is `[..., len(sides), C, size, size]`; for a PIL image, a list. Key points
    `[..., 2]` become `[..., len(sides), 2]`. Masks and boxes are refused.

    Args:
        sides: The squares' sides in the input, each a multiple of `size`.
        size: The side of every view.
        fixation: As in `RBlur`.

    Example:
        >>> CorticalCrops([40, 80, 160, 240], 40)(torch.rand(8, 3, 320, 320)).shape
        torch.Size([8, 4, 3, 40, 40])
    """

    def __init__(self, sides: Sequence[int], size: int, fixation: Fixation = "random") -> None:
        super().__init__(fixation)
        self.sides, self.size = [operator.index(side) for side in sides], operator.index(size)
        if not self.sides or size < 1 or any(side < 1 or side % size for side in self.sides):
            raise ValueError(f"sides must be positive multiples of size {size}, got {self.sides}")

    def _square(self, fixations: Tensor, side: int) -> Tensor:
        corner = fixations.floor() - side // 2
        return torch.cat([corner, corner + side], -1)

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        views = []
        for side in self.sides:
            square = glimpse(images, self._square(params["fixations"], side), side)
            planes = to_float(square).reshape(-1, side, side)
            reduction = _reduction(side, self.size, planes)
            view = _shorten_columns(_shorten_columns(planes, reduction), reduction)
            views.append(view.unflatten(0, square.shape[:-2]))
        return _stack_views(views, images)

    def output_size(self, size: Size) -> Size:
        return self.size, self.size

    def move_points(self, points: Tensor, params: Params, size: Size) -> Tensor:
        views = []
        for side in self.sides:
            step, corner = side // self.size, self._square(params["fixations"], side)[..., :2]
            views.append((points - corner - 0.5 - step // 2) / step + 0.5)
        return torch.stack(views, -2)


def _reduction(side: int, size: int, like: Tensor) -> Tensor:
    """`[size, side]`: a Gaussian cut at 4σ, over zero padding, at each pixel that is kept."""
    step = side // size
    pixels = torch.arange(side, dtype=like.dtype, device=like.device)
    squares = (pixels - pixels[step // 2 :: step, None]).square_()
    kept = squares <= 4 * step * step
    total = sum([math.exp(-2 * (k / step) ** 2) for k in range(-2 * step, 2 * step + 1)])
    # Zeroing the far exponents first spares `exp` its slow underflows.
    return squares.mul_(kept).mul_(-2 / step**2).exp_().mul_(kept).div_(total)


def _shorten_columns(planes: Tensor, reduction: Tensor) -> Tensor:
    """`reduction @ planes`, transposed. It goes in blocks, which leave out most of the zeros."""
    size, side = reduction.shape
    step, count, block = side // size, planes.size(0), 32
    results = []
    for first in range(0, size, block):
        begin, end = max(first - 2, 0) * step, (first + block + 2) * step
        band = reduction[first : first + block, begin:end].expand(count, -1, -1)
        result = planes.new_zeros(count, band.size(1), planes.size(2))
        # Autocast skips an in-place product, even when scripted.
        results.append(result.baddbmm_(band, planes[:, begin:end]))
    return torch.cat(results, 1).mT


def _stack_views(views: list[Tensor], like: Tensor) -> Tensor:
    """Float views as `[..., V, C, H, W]`, with the dtype and memory format of `like`."""
    if is_channels_last(like):
        stacked = torch.stack([view.movedim(-3, -1) for view in views], -4)
        return from_float(stacked.contiguous(), like.dtype).movedim(-1, -3)
    return from_float(torch.stack(views, -4).contiguous(), like.dtype)
