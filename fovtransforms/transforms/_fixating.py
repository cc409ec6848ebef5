"""The base of the transforms that look at a point."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors

from ..functional._checks import as_coordinates, as_points, check_images, filled
from ..functional._types import is_plain
from ._samples import find_images, on_typed, shape_to_draw_for
from ._transform import Transform

Fixation = str | Sequence[float]


def _parse_fixation(fixation: Any) -> str | tuple[float, float]:
    try:
        if isinstance(fixation, str):
            if fixation in ("random", "center", "keypoints"):
                return fixation
        else:
            x, y = map(float, fixation)
            if abs(x) < 3e38 and abs(y) < 3e38:  # finite in float32
                return x, y
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f'fixation must be "random", "center", "keypoints" or a finite (x, y), got {fixation!r}'
    )


def _fixations_from_key_points(leaves: list[Any]) -> Tensor:
    found = [leaf for leaf in leaves if isinstance(leaf, tv_tensors.KeyPoints)]
    if len(found) != 1:
        raise ValueError(
            f'fixation="keypoints" needs one KeyPoints in the sample, got {len(found)}'
        )
    points, image = as_points("KeyPoints", found[0], found[0]).float(), find_images(leaves)[0]
    batch = list(image.shape[:-3]) if isinstance(image, Tensor) else []
    if points.numel() not in (2, 2 * math.prod(batch)):
        raise ValueError(
            f'fixation="keypoints" needs one point, or one for each image of {batch}, got '
            f"{list(points.shape)}; for several views of an image, use .at(images, fixations)"
        )
    return points.reshape([2] if points.numel() == 2 else [*batch, 2])


class FixatingTransform(Transform):
    """The base of transforms that look at a point.

    A subclass writes `run`, which finds the points in `params["fixations"]`: `[..., 2]`, as (x, y)
    in pixels. If it has other random parameters, it draws them in `draw_others`.

    Args:
        fixation: "random" (any pixel), "center", an (x, y) pair in pixels, or "keypoints": the
            sample's `KeyPoints`, one in all or one for each image or frame.

    Raises:
        ValueError: For any other `fixation`.
    """

    def __init__(self, fixation: Fixation) -> None:
        super().__init__()
        self.fixation = _parse_fixation(fixation)

    def draw_others(self, shape: list[int], device: torch.device) -> dict[str, Tensor]:
        """Draw every parameter but the fixations, as `Transform.draw` does.

        Args:
            shape: Of the images, `[..., C, H, W]`.
            device: Where the images are.
        """
        return {}

    def draw(self, shape: list[int], device: torch.device) -> dict[str, Tensor]:
        fixations = self._draw_fixations(shape, device)
        params = self.draw_others(shape, device)
        params["fixations"] = fixations
        return params

    def _draw_fixations(self, shape: list[int], device: torch.device) -> Tensor:
        height, width = shape[-2], shape[-1]
        if not isinstance(self.fixation, str):
            x, y = self.fixation
        elif self.fixation == "center":
            x, y = width / 2, height / 2
        elif self.fixation == "random":
            x_draws = torch.randint(max(width, 1), shape[:-3], dtype=torch.float32, device=device)
            y_draws = torch.randint(max(height, 1), shape[:-3], dtype=torch.float32, device=device)
            return torch.stack([x_draws, y_draws], -1)
        else:
            raise ValueError(
                'fixation="keypoints" needs one KeyPoints in the sample, got 0; for a collated '
                "batch, use .at(images, fixations)"
            )
        return filled([x, y], torch.float32, device).expand(shape[:-3] + [2])  # noqa: RUF005

    @torch.jit.export
    def at(self, images: Tensor, fixations: Tensor) -> Tensor:
        """Transform images at the fixations that you give.

        Anything else that is random is drawn once for each input image, so its views share that
        draw.

        Args:
            images: `[..., C, H, W]`, with 1 to 4 channels.
            fixations: `[..., 2]`, as (x, y) in pixels. The leading dimensions broadcast, so
                `images[:, None]` with `[B, K, 2]` gives K views of each image.

        Raises:
            ValueError: For shapes that do not broadcast.
        """
        if not torch.jit.is_scripting() and not is_plain(images):
            return on_typed(self._run_at, self.draw_others, images, fixations)
        check_images(images)
        return self._run_at(images, fixations, self.draw_others(list(images.shape), images.device))

    def _run_at(self, images: Tensor, fixations: Tensor, params: dict[str, Tensor]) -> Tensor:
        params["fixations"] = as_coordinates("fixations", fixations, 2, images)
        return self.run(images, params)

    def _forward_tensor(self, images: Tensor, fixations: Tensor | None = None) -> Tensor:
        if fixations is not None:
            return self.at(images, fixations)
        check_images(images)
        return self.run(images, self.draw(list(images.shape), images.device))

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        if self.fixation != "keypoints":
            return super().make_params(flat_inputs)
        shape, device = shape_to_draw_for(flat_inputs)
        fixations = _fixations_from_key_points(flat_inputs).to(device)
        return {**self.draw_others(shape, device), "fixations": fixations}
