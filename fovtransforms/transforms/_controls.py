"""The R-Blur paper's control transforms."""

import math

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur_image

from ..core.images import count_colours, float_colours, stack_views, to_float
from ..functional import add_noise
from ..functional._checks import check_deviation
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
        return add_noise(images, self.std, params["seeds"])


def _with_colours(images: Tensor, colours: Tensor) -> Tensor:
    """`images` with these float colours, and with their own alpha, dtype and memory format."""
    count = count_colours(images)
    if count < images.size(-3):
        colours = torch.cat([colours, to_float(images[..., count:, :, :])], -3)
    return stack_views([colours], images).squeeze(-4)


class UniformBlur(Transform):
    """One Gaussian blur everywhere ("G-Blur"), of radius 2·floor(σ + 1), over reflect padding.

    Args:
        sigma: In pixels, and positive.

    Raises:
        ValueError: For images with a side no longer than the radius.
    """

    def __init__(self, sigma: float = 10.5) -> None:
        super().__init__()
        if not 0 < sigma < math.inf:
            raise ValueError(f"sigma must be positive and finite, got {sigma}")
        self.sigma = float(sigma)

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        radius = 2 * int(self.sigma + 1)
        if min(images.size(-2), images.size(-1)) <= radius:
            raise ValueError(
                f"images must be over {radius} pixels a side for sigma {self.sigma}, "
                f"got {images.size(-2)}x{images.size(-1)}"
            )
        colours = float_colours(images)
        if not torch.jit.is_scripting():
            with torch.autocast(images.device.type, enabled=False):
                return _with_colours(images, self._blur(colours, radius))
        blurred = self._blur(colours, radius)
        if blurred.dtype != colours.dtype:
            # TorchScript cannot turn its caller's autocast off, but that leaves float64 alone.
            blurred = self._blur(colours.double(), radius).to(colours.dtype)
        return _with_colours(images, blurred)

    def _blur(self, colours: Tensor, radius: int) -> Tensor:
        if not torch.jit.is_scripting() and torch.compiler.is_dynamo_compiling():
            # Inductor fails on the strides of these convolutions when sizes are symbolic.
            for dim in (-2, -1):
                torch._dynamo.mark_static(colours, dim)
        # Two thin kernels, since torchvision would apply a square one whole.
        colours = gaussian_blur_image(colours, [2 * radius + 1, 1], [self.sigma, self.sigma])
        return gaussian_blur_image(colours, [1, 2 * radius + 1], [self.sigma, self.sigma])


class Grey(Transform):
    """The plain mean of the colour channels, in each of them. torchvision's grey is weighted."""

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        colours = float_colours(images)
        return _with_colours(images, colours.mean(-3, keepdim=True).expand_as(colours))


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

    Each equals torchvision's `affine` with nearest sampling and zero fill, which `torch.compile`
    cannot trace. Masks, boxes and key points are refused.
    """

    def __init__(self) -> None:
        super().__init__()
        self._views = [
            (_inverse_matrix(angle, shear), shift) for angle, shift, shear in AFFINE_VIEWS
        ]

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        height, width = images.shape[-2:]
        pixels = to_float(images).flatten(-2)
        x = torch.arange(width, dtype=torch.float32, device=images.device) - (width - 1) / 2
        y = (
            torch.arange(height, dtype=torch.float32, device=images.device)[:, None]
            - (height - 1) / 2
        )
        views = []
        for matrix, (right, down) in self._views:
            # Rounded as tensors, since an exported size is symbolic.
            dx = x - (x.new_full([], width) * right / 224).round()
            dy = y - (y.new_full([], height) * down / 224).round()
            columns = (matrix[0] * dx + matrix[1] * dy + (width - 1) / 2).round().long()
            rows = (matrix[2] * dx + matrix[3] * dy + (height - 1) / 2).round().long()
            inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
            view = pixels.index_select(-1, ((rows * width + columns) * inside).flatten())
            views.append(view.view(images.shape).masked_fill(~inside, 0))
        return stack_views(views, images)
