import operator

import torch
from torch import Tensor

from ..core.images import count_colours, from_float, to_float
from ..functional import acuity_tables
from ..functional._checks import check_deviation, refuse_gradient
from ..functional._rblur import check_viewing_distance
from ._fixating import FixatingTransform, Fixation
from ._seeds import draw_seeds, parse_seed


class RBlur(FixatingTransform):
    """R-Blur (Shah et al. 2023): add noise, then blur and desaturate away from a fixation.

    The defaults are the paper's for training on ImageNet, with a draw for each image. Masks, boxes,
    key points and labels pass untouched.

    Args:
        fixation: "random" (any pixel), "center", an (x, y) pair in pixels, or "keypoints": the
            sample's `KeyPoints`, one in all or one for each image or frame.
        viewing_distance: The number of rings by which the sharpest region grows: an int, or
            "random", which is 0 to 4 at 224×224.
        noise_std: The noise's standard deviation, where white is 1. uint8 is clamped only after
            the blur.
        noise_seed: An int fixes one noise pattern for every image and call.
        visual_field: The width of the visual field in pixels, up to 32,768. Default: max(H, W).
        beta: The widest Gaussian's σ as a share of the visual field, from 0 (no blur) to 1.
        quantize: Whether acuity falls in the published rings, or smoothly.
        desaturate: Whether to blend in the grey pathway.
        noise_pattern: `[C, H, W]` without alpha, added as it is in place of drawn noise.

    Raises:
        ValueError: For arguments outside the above, or images that are not `[..., C, H, W]`.
        TypeError: For NumPy images, which torchvision would skip.

    Example:
        >>> RBlur()(torch.rand(8, 3, 224, 224)).shape
        torch.Size([8, 3, 224, 224])
        >>> at_test_time = RBlur("center", viewing_distance=3, noise_seed=0)
    """

    def __init__(
        self,
        fixation: Fixation = "random",
        viewing_distance: int | str = "random",
        noise_std: float = 0.125,
        noise_seed: int | None = None,
        visual_field: int | None = None,
        beta: float = 0.05,
        quantize: bool = True,
        desaturate: bool = True,
        noise_pattern: Tensor | None = None,
    ) -> None:
        super().__init__(fixation)
        if hasattr(viewing_distance, "__index__"):
            viewing_distance = operator.index(viewing_distance)
            check_viewing_distance(viewing_distance)
        elif viewing_distance != "random":
            raise ValueError(
                f'viewing_distance must be "random" or an int, got {viewing_distance!r}'
            )
        check_deviation("noise_std", noise_std)
        if noise_pattern is not None and noise_seed is not None:
            raise ValueError("give noise_seed or noise_pattern, not both")
        self.viewing_distance = viewing_distance
        self.noise_std = float(noise_std)
        self.noise_seed = parse_seed("noise_seed", noise_seed)
        self.visual_field = None if visual_field is None else operator.index(visual_field)
        self.beta = float(beta)
        self.quantize = bool(quantize)
        self.desaturate = bool(desaturate)
        self.register_buffer("noise_pattern", noise_pattern)
        acuity_tables(1 if visual_field is None else visual_field, beta)  # refuses bad values now

    def draw_others(self, shape: list[int], device: torch.device) -> dict[str, Tensor]:
        if isinstance(self.viewing_distance, str):
            distances = torch.rand(shape[:-3], dtype=torch.float32, device=device)
        else:
            distances = torch.full(
                shape[:-3], self.viewing_distance, dtype=torch.int64, device=device
            )
        params = {"viewing_distances": distances}
        if self.noise_std > 0 and self.noise_pattern is None:
            params["seeds"] = draw_seeds(self.noise_seed, shape, device)
        return params

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        if not torch.jit.is_scripting():
            self._follow(images.device)
            self._check_range_once(images)
        refuse_gradient("fixations", params["fixations"])
        pattern = self.noise_pattern
        if pattern is None:
            return self._blur(images, params)
        return from_float(self._blur(_add_pattern(images, pattern), params), images.dtype)

    def _blur(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        seeds = params.get("seeds")
        return torch.ops.fovtransforms.rblur(
            images,
            params["fixations"],
            params["viewing_distances"],
            self.visual_field,
            self.beta,
            self.quantize,
            self.desaturate,
            0.0 if seeds is None else self.noise_std,
            seeds,
        )


def _add_pattern(images: Tensor, pattern: Tensor) -> Tensor:
    colours = count_colours(images)
    shape = [colours, images.size(-2), images.size(-1)]
    if list(pattern.shape[-3:]) != shape or pattern.numel() != shape[0] * shape[1] * shape[2]:
        raise ValueError(f"noise_pattern must have shape {shape}, got {list(pattern.shape)}")
    values = to_float(images)
    alpha = [0, 0, 0, 0, 0, images.size(-3) - colours]
    return values + torch.nn.functional.pad(pattern.reshape(shape).to(values), alpha)
