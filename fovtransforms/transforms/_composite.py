import operator
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors

from ..core.images import from_float
from ..functional import foreground_pieces, glimpse
from ..functional._checks import check_images
from ..functional._composite import as_foreground, check_parts, paste
from ..functional._types import is_plain, unwrap
from ._backgrounds import as_channels, load_backgrounds
from ._geometric import GeometricTransform, Params, own_dimension_first
from ._grabcut import grabcut
from ._samples import find_images, on_typed


class ForegroundComposite(GeometricTransform):
    """Cut the foreground into pieces, and scatter them, unscaled, on a random background.

    The foreground is where the sample's `Mask` is not zero; that mask then moves with the pieces.
    Without one, OpenCV's GrabCut finds it, on the CPU and in eager code only. Each piece takes the
    first of 100 random places that overlaps no earlier piece, or else the one that overlaps least.
    An empty mask gives the background alone. Boxes and key points are refused.

    Args:
        backgrounds: `[N, C, H, W]`, an image, a list of images, or a folder of up to 20,000, which
            are held in memory at 256×256. Each is stretched to the size of the image.
        parts: The number of pieces a side, from 1 to 16.

    Raises:
        ValueError: For arguments outside the above, or if GrabCut finds no foreground.
        TypeError: For a sample that holds boxes or key points.

    Example:
        >>> transform = ForegroundComposite(torch.rand(10, 3, 64, 64))
        >>> transform.at(torch.rand(8, 3, 64, 64), torch.rand(8, 64, 64) > 0.5).shape
        torch.Size([8, 3, 64, 64])
    """

    backgrounds: Tensor

    def __init__(self, backgrounds: Any, parts: int = 2) -> None:
        super().__init__()
        self.parts = operator.index(parts)
        check_parts(self.parts)
        self.register_buffer("backgrounds", load_backgrounds(backgrounds), persistent=False)

    def draw(self, shape: list[int], device: torch.device) -> dict[str, Tensor]:
        tries = shape[:-3] + [self.parts * self.parts, 100, 2]  # noqa: RUF005
        return {
            "choices": torch.randint(self.backgrounds.size(0), shape[:-3], device=device),
            "tries": torch.rand(tries, dtype=torch.float32, device=device),
        }

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        foreground = as_foreground(params["masks"], images)
        backgrounds = params.get("backgrounds")
        if backgrounds is None:
            backgrounds = self._chosen_backgrounds(params["choices"], images)
        pieces = foreground_pieces(foreground, self.parts)
        positions = _place(pieces, params["tries"], backgrounds.size(-2), backgrounds.size(-1))
        return paste(images, foreground, backgrounds, pieces, positions)

    def _chosen_backgrounds(self, choices: Tensor, images: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            self._follow(images.device)
        stack, choices = self.backgrounds, choices.to(self.backgrounds.device)
        sides = [0, 0, stack.size(-1), stack.size(-2)]
        whole = torch.stack([torch.full_like(choices, side) for side in sides], -1)
        chosen = glimpse(stack, whole, list(images.shape[-2:]), choices).to(images.device)
        if chosen.size(-3) == images.size(-3):
            return chosen
        return from_float(as_channels(chosen, images.size(-3)), images.dtype)

    @torch.jit.export
    def at(self, images: Tensor, masks: Tensor, backgrounds: Tensor | None = None) -> Tensor:
        """Transform images whose foregrounds you give.

        Args:
            images: `[..., C, H, W]`, with 1 to 4 channels.
            masks: `[..., H, W]`, not zero on the foreground.
            backgrounds: `[..., C, H2, W2]`, in place of the random ones. They set the result's
                size.

        Raises:
            ValueError: For shapes that do not broadcast against the images.
        """
        if not torch.jit.is_scripting() and not is_plain(images):
            return on_typed(self._run_at, self.draw, images, masks, backgrounds)
        check_images(images)
        return self._run_at(
            images, masks, backgrounds, self.draw(list(images.shape), images.device)
        )

    def _run_at(
        self, images: Tensor, masks: Tensor, backgrounds: Tensor | None, params: dict[str, Tensor]
    ) -> Tensor:
        params["masks"] = masks
        if backgrounds is not None:
            if not torch.jit.is_scripting():
                backgrounds = unwrap(backgrounds, "backgrounds")
            params["backgrounds"] = backgrounds
        return self.run(images, params)

    def _forward_tensor(
        self, images: Tensor, masks: Tensor | None = None, backgrounds: Tensor | None = None
    ) -> Tensor:
        if masks is None:
            if torch.jit.is_scripting():
                raise ValueError("masks are needed, since GrabCut does not run in TorchScript")
            else:  # noqa: RET506  (TorchScript skips only a whole branch)
                check_images(images)
                masks = grabcut(images)
        return self.at(images, masks, backgrounds)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        params = super().make_params(flat_inputs)
        params["shared"] = False  # each frame has its own foreground
        masks = [leaf for leaf in flat_inputs if isinstance(leaf, tv_tensors.Mask)]
        if masks:
            instances = own_dimension_first(masks[0], 2, params)[0]
            return {**params, "masks": instances.bool().any(0)}
        return {**params, "masks": grabcut(unwrap(find_images(flat_inputs)[0]))}

    def move_masks(self, masks: Tensor, params: Params) -> Tensor:
        return self.run(masks, {**params, "backgrounds": masks.new_zeros(masks.shape[-3:])})


def _place(pieces: Tensor, tries: Tensor, height: int, width: int) -> Tensor:
    """Each piece's top-left corner, `[..., P, 2]`, from uniform `tries`, `[..., P, T, 2]`."""
    sides = pieces[..., 2:] - pieces[..., :2]
    room = torch.stack([width - sides[..., 0], height - sides[..., 1]], -1).clamp(min=0)
    lows = (tries * (room[..., None, :] + 1)).floor()
    highs = lows + sides[..., None, :]
    placed_lows, placed_highs = lows[..., :1, 0, :], highs[..., :1, 0, :]
    for piece in range(1, pieces.size(-2)):
        low, high = lows[..., piece, :, :], highs[..., piece, :, :]
        shared = torch.minimum(high[..., None, :], placed_highs[..., None, :, :]) - torch.maximum(
            low[..., None, :], placed_lows[..., None, :, :]
        )
        shared = shared.clamp(min=0)
        best = (shared[..., 0] * shared[..., 1]).sum(-1).argmin(-1)[..., None, None]
        best = best.expand_as(low[..., :1, :])
        placed_lows = torch.cat([placed_lows, low.gather(-2, best)], -2)
        placed_highs = torch.cat([placed_highs, high.gather(-2, best)], -2)
    return placed_lows
