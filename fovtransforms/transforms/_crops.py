"""Windows around a fixation."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from ..functional import cortical_crops, glimpse
from ..functional._checks import parse_pair, refuse_gradient
from ..functional._cortical_crops import check_sides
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

    Masks, boxes and key points move with the image.

    Args:
        size: The result's side, or its (height, width).
        window: The side, or (height, width), of the window in the input. Default: `size`.
        fixation: "random", "center", "keypoints" or an (x, y) pair in pixels, as in `RBlur`.
        antialias: Whether to filter a window that shrinks, as torch's `interpolate` does.

    Raises:
        ValueError: For arguments outside the above, or fixations that require a gradient.

    Example:
        >>> GlimpseCrop(32, window=96)(torch.rand(8, 3, 224, 224)).shape
        torch.Size([8, 3, 32, 32])
    """

    def __init__(
        self,
        size: int | Sequence[int],
        window: int | Sequence[int] | None = None,
        fixation: Fixation = "random",
        antialias: bool = False,
    ) -> None:
        super().__init__(fixation)
        self.size, self.antialias = parse_pair("size", size), bool(antialias)
        self.window = self.size if window is None else parse_pair("window", window)

    def _boxes(self, params: dict[str, Tensor]) -> Tensor:
        return _window(params["fixations"], self.window[0], self.window[1])

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        refuse_gradient("fixations", params["fixations"])
        return glimpse(images, self._boxes(params), self.size, antialias=self.antialias)

    def output_size(self, size: Size) -> Size:
        return self.size[0], self.size[1]

    def move_masks(self, masks: Tensor, params: Params) -> Tensor:
        return glimpse(masks, self._boxes(params).detach(), self.size, sampling="nearest")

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
        fixation: "random", "center", "keypoints" or an (x, y) pair in pixels, as in `RBlur`.

    Raises:
        ValueError: For arguments outside the above, or fixations that require a gradient.
        TypeError: For a sample that holds masks or boxes.

    Example:
        >>> CorticalCrops([40, 80, 160, 240], 40)(torch.rand(8, 3, 320, 320)).shape
        torch.Size([8, 4, 3, 40, 40])
    """

    def __init__(self, sides: Sequence[int], size: int, fixation: Fixation = "random") -> None:
        super().__init__(fixation)
        self.sides, self.size = [operator.index(side) for side in sides], operator.index(size)
        check_sides(self.sides, self.size)

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        return cortical_crops(images, params["fixations"], self.sides, self.size)

    def output_size(self, size: Size) -> Size:
        return self.size, self.size

    def move_points(self, points: Tensor, params: Params, size: Size) -> Tensor:
        views = []
        for side in self.sides:
            step, corner = side // self.size, params["fixations"].floor() - side // 2
            views.append((points - corner - 0.5 - step // 2) / step + 0.5)
        return torch.stack(views, -2)
