"""Where the points of a log-polar or a cortical view lie in the image, and back."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_MAX_EXPONENT = 40  # the corners of a very oblong cortical view stop here, far off any image
_TINY = 1e-12


@dataclass(frozen=True)
class LogGeometry:
    """A point that lies d from the view's origin has the eccentricity fovea·(e^(growth·d) − 1).

    A log-polar view has d along x and the angle along y, both from the first pixel's centre. A
    cortical view has its origin in the middle, and keeps angles. Points are `[..., 2]` as (x, y),
    and offsets count from the fixation.
    """

    polar: bool
    height: int
    width: int
    fovea: float
    growth: float

    @classmethod
    def of(
        cls,
        image_size: tuple[int, int],
        height: int,
        width: int,
        polar: bool,
        radius: float | None,
        fovea: float | None,
    ) -> "LogGeometry":
        """Fill in the defaults for a view, `height` by `width`, of an image of `image_size`."""
        if radius is None:
            radius = (math.hypot(*image_size) if polar else max(image_size)) / 2
        if fovea is None:
            fovea = radius / 16
        rim = width if polar else min(height, width) / 2
        return cls(polar, height, width, fovea, math.log1p(radius / fovea) / rim)

    @property
    def turn(self) -> float:
        """The angle between rows, or 0 in a cortical view."""
        return 2 * math.pi / self.height if self.polar else 0.0

    @property
    def origin(self) -> tuple[float, float]:
        return (0.5, 0.5) if self.polar else (self.width / 2, self.height / 2)

    @property
    def widest_step(self) -> float:
        """A bound on `steps` over the view's pixels."""
        farthest = self.width if self.polar else math.hypot(*self.origin)
        scale = self.fovea * math.exp(min(self.growth * farthest, _MAX_EXPONENT))
        return scale * max(self.growth, self.turn)

    def to_offsets(self, points: Tensor) -> Tensor:
        x, y = points[..., 0] - self.origin[0], points[..., 1] - self.origin[1]
        if self.polar:
            x, y, scale = (self.turn * y).cos(), (self.turn * y).sin(), self._eccentricity(x)
        else:
            distance = _length(x, y)
            scale = self._eccentricity(distance) / distance
        return torch.stack([scale * x, scale * y], -1)

    def to_points(self, offsets: Tensor) -> Tensor:
        x, y = offsets.unbind(-1)
        eccentricity = _length(x, y)
        distance = (eccentricity / self.fovea).log1p() / self.growth
        if self.polar:
            rows = torch.atan2(y, x) / self.turn + self.origin[1]
            return torch.stack([distance + self.origin[0], rows % self.height], -1)
        scale = distance / eccentricity
        return torch.stack([scale * x + self.origin[0], scale * y + self.origin[1]], -1)

    def steps(self, offsets: Tensor) -> Tensor:
        """How far apart the view's neighbouring pixels lie, along the sparser direction."""
        eccentricity = _length(offsets[..., 0], offsets[..., 1])
        return torch.maximum((eccentricity + self.fovea) * self.growth, eccentricity * self.turn)

    def _eccentricity(self, distance: Tensor) -> Tensor:
        return self.fovea * (self.growth * distance).clamp(0, _MAX_EXPONENT).expm1()


def _length(x: Tensor, y: Tensor) -> Tensor:
    """Never quite zero, so that quotients and gradients stay finite."""
    return (x * x + y * y).clamp(min=_TINY).sqrt()


def pixel_centres(height: int, width: int, like: Tensor) -> Tensor:
    """`[height, width, 2]` as (x, y), with the dtype and device of `like`."""
    x, y = (torch.arange(size, dtype=like.dtype, device=like.device) for size in (width, height))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1) + 0.5
