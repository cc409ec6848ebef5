"""The R-Blur paper's control transforms."""

import torch
from torch import Tensor

from ..functional import add_noise, grey, uniform_blur
from ..functional._checks import check_deviation, check_positive
from ._seeds import draw_seeds, parse_seed
from ._transform import Transform


class GaussianNoise(Transform):
    """R-Blur's noise alone ("G-Noise"). Unlike torchvision's, it never clamps floats.

    Args:
        std: The standard deviation, where white is 1.
        seed: An int fixes one pattern for every image and call.

    Raises:
        ValueError: For a negative `std`, or a seed that is not an int64.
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
        check_positive("sigma", sigma)
        self.sigma = float(sigma)

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        return uniform_blur(images, self.sigma)


class Grey(Transform):
    """Replace each colour channel with the plain mean of the colour channels.

    It takes no arguments. torchvision's `Grayscale` differs, since it weights the channels.
    """

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        if not torch.jit.is_scripting():
            self._check_range_once(images)
        return grey(images)
