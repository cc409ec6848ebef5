"""The R-Blur paper's control transforms."""

import math

import numpy as np
import torch
from torch import Tensor

from ..functional import add_noise, grey, uniform_blur
from ..functional._checks import check_deviation
from ..functional._controls import check_sigma
from ._geometric import GeometricTransform
from ._seeds import draw_seeds, parse_seed
from ._transform import Transform


class GaussianNoise(Transform):
    """R-Blur's noise alone ("G-Noise"). Unlike torchvision's, it never clamps floats.

    Args:
        std: The standard deviation, where white is 1.
        seed: An int fixes one pattern for every image and call.
    """

    def __init__(self, std: float = 0.125, seed: int | None = None) -> None:
        super().__init__()
        check_deviation("std", std)
        self.std, self.seed = float(std), parse_seed("seed", seed)

    def draw(self, shape: list[int], device: torch.device) -> dict[str, Tensor]:
        return {"seeds": draw_seeds(self.seed, shape, device)}

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        if not torch.jit.is_scripting():
            self._check_range_once(images)
        return add_noise(images, self.std, params["seeds"])


class UniformBlur(Transform):
    """One Gaussian blur everywhere ("G-Blur"), of radius 2·floor(σ + 1), over reflect padding.

    Args:
        sigma: In pixels, and positive.

    Raises:
        ValueError: For images with a side no longer than the radius.
    """

    def __init__(self, sigma: float = 10.5) -> None:
        super().__init__()
        check_sigma(sigma)
        self.sigma = float(sigma)

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        return uniform_blur(images, self.sigma)


class Grey(Transform):
    """The plain mean of the colour channels, in each of them. torchvision's grey is weighted."""

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        if not torch.jit.is_scripting():
            self._check_range_once(images)
        return grey(images)


# Angle in degrees; shift (x, y) in pixels at 224×224; shear (x, y) in degrees.
AFFINE_VIEWS = (
    (-11.52, (-41, 14), (4.29, 5.02)),
    (10.30, (-24, -15), (0.09, -4.75)),
    (0.57, (-12, 46), (4.34, 0.72)),
    (-13.03, (3, 4), (0.21, 6.06)),
    (-12.10, (-31, 13), (7.45, -4.56)),
)


def _inverse_matrix(angle: float, shear: tuple[float, float]) -> list[float]:
    """Undoes torchvision's shear along x, then along y, then rotation; by rows."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    x, y = (math.tan(math.radians(degrees)) for degrees in shear)
    matrix = np.array([[1, x], [0, 1]]) @ [[1, 0], [y, 1]] @ [[cos, sin], [-sin, cos]]
    return matrix.flatten().tolist()


class AffineViews(GeometricTransform):
    """The five fixed views of "RandAffine", as `[..., 5, C, H, W]`; for a PIL image, a list.

    Each equals torchvision's `affine` with nearest sampling and zero fill, except at rounding
    ties. Masks, boxes and key points are refused.
    """

    def __init__(self) -> None:
        super().__init__()
        self._views = [
            (_inverse_matrix(angle, shear), shift) for angle, shift, shear in AFFINE_VIEWS
        ]

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        maps: list[float] = []
        for matrix, (right, down) in self._views:
            maps += matrix + [float(right), float(down)]  # noqa: RUF005
        # Views are a leading dimension to the operator, which takes no more than images may have.
        stack = images if images.dim() < 9 else images.flatten(0, 1)
        copies = stack.unsqueeze(-4).expand(
            [-1] * (stack.dim() - 3) + [len(self._views), -1, -1, -1]
        )
        views = torch.ops.fovtransforms.affine_views(copies, maps, False)
        return views if images.dim() < 9 else views.unflatten(0, images.shape[:2])
