"""Applies a transform to the images of one file."""

import copy
import threading
from functools import cached_property

import torch
from torch import Tensor

from ..core.images import from_float
from ..io.picture import check_size
from ..io.video_formats import Planes
from ..transforms._foveate import Foveate
from ..transforms._geometric import GeometricTransform, Size
from ..transforms._transform import Transform

_DRAWING = threading.Lock()  # Transforms draw from torch's one generator.
_RED, _WHITE, _BLACK = (1.0, 0.1, 0.1), (1.0,), (0.0,)


def output_size(transform: Transform, size: Size) -> Size:
    """Raises a ValueError if the result would be too large."""
    if isinstance(transform, GeometricTransform):
        size = transform.output_size(size)
    check_size(size[1], size[0], "its result would be ")
    return size


class Viewer:
    """One draw of a transform, for images of `shape`, which can `mark` where it looks."""

    def __init__(self, transform: Transform, shape: list[int], seed: int, mark: bool) -> None:
        self.transform, self.mark = transform, mark
        with _DRAWING:
            torch.default_generator.manual_seed(seed)
            self.params = transform.draw(shape, torch.device("cpu"))

    def __call__(self, image: Tensor, fixations: Tensor | None = None) -> Tensor:
        """`fixations` replace the drawn one: `[2]`, or `[K, 2]` to be merged."""
        params = self.params if fixations is None else {**self.params, "fixations": fixations}
        if isinstance(self.transform, Foveate) and params["fixations"].dim() == 2:
            result = self.transform.merged(image, params["fixations"])
        else:
            result = self.transform.run(image, params)
        if self.mark:
            points = params["fixations"].reshape(-1, 2)
            if isinstance(self.transform, GeometricTransform):
                points = self.transform.move_points(points, params, (image.size(1), image.size(2)))
            for x, y in points.tolist():
                _draw_ring(result, x, y)
        return result

    def on_planes(self, planes: Planes, fixations: Tensor | None = None) -> Planes:
        """`Foveate` without RGB. A blur is linear, so it gives the same picture either way."""
        fixations = self.params["fixations"] if fixations is None else fixations
        chroma = self._at_half_size(planes.chroma[:, None], fixations / 2)[:, 0]
        return Planes(self(planes.luma, fixations), chroma)

    @cached_property
    def _at_half_size(self) -> "Viewer":
        half = copy.copy(self)
        half.transform = transform = copy.copy(self.transform)
        assert isinstance(transform, Foveate)
        if transform.pixels_per_degree is not None:  # Its other geometries scale with the image.
            transform.pixels_per_degree /= 2
        return half


def _draw_ring(image: Tensor, x: float, y: float) -> None:
    """With a black edge, to show on any ground, and clear of the fixation itself."""
    channels, height, width = image.shape
    radius = max(max(height, width) / 60, 5)
    reach = 2 * radius
    top, left = (min(max(int(at - reach), 0), side) for at, side in ((y, height), (x, width)))
    patch = image[:, top : top + int(2 * reach), left : left + int(2 * reach)]
    down = torch.arange(top, top + patch.size(1))[:, None] + 0.5 - y
    across = torch.arange(left, left + patch.size(2)) + 0.5 - x
    off_ring = (torch.hypot(down, across) - radius).abs()
    half = max(radius / 10, 1)
    for colour, within in ((_BLACK, half + 1), (_RED if channels >= 3 else _WHITE, half)):
        pixel = torch.ones(channels)  # Any alpha becomes opaque.
        pixel[: 3 if channels >= 3 else 1] = torch.tensor(colour)
        patch[:, off_ring <= within] = from_float(pixel, image.dtype)[:, None]
