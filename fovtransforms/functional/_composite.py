import numpy as np
import PIL.Image
import torch
from torch import Tensor

from ..core.images import from_float, to_float
from ._checks import as_tensor, check_images, check_per_image, refuse_gradient
from ._types import is_plain, on_pixels, unwrap


def composite(
    images: Tensor, masks: Tensor, backgrounds: Tensor, positions: Tensor, parts: int = 2
) -> Tensor:
    """Cut each image's foreground into pieces, and paste them, unscaled, on a background.

    The pieces are those of `foreground_pieces`. Later ones cover earlier ones, and what falls off
    the background is lost. An empty mask gives the background alone. Gradients reach the images and
    the backgrounds.

    Args:
        images: `[..., C, H, W]`, with 1 to 4 channels.
        masks: `[..., H, W]`, not zero on the foreground.
        backgrounds: `[..., C, H2, W2]`, float or uint8. The result has this size.
        positions: `[..., parts², 2]`: each piece's top-left corner on the background, as (x, y),
            rounded down to a pixel. A piece whose position is not finite is left out.
        parts: The number of pieces a side, from 1 to 16.

    Raises:
        ValueError: For shapes or values outside the above.

    Example:
        >>> image, mask = torch.rand(3, 32, 32), torch.ones(32, 32)
        >>> composite(image, mask, torch.zeros(3, 64, 64), torch.randint(48, (4, 2))).shape
        torch.Size([3, 64, 64])
    """
    if not torch.jit.is_scripting() and not is_plain(images):
        return on_pixels(composite, images, masks, backgrounds, positions, parts)
    if not torch.jit.is_scripting():
        positions = as_tensor("positions", positions)
    foreground = as_foreground(masks, images)
    pieces = foreground_pieces(foreground, parts)
    refuse_gradient("positions", positions)
    check_per_image("positions", positions, [parts * parts, 2], images)
    return paste(images, foreground, backgrounds, pieces, positions.to(images.device))


def foreground_pieces(masks: Tensor, parts: int = 2) -> Tensor:
    """Cut the bounding box of each mask into a grid of near-equal boxes.

    Args:
        masks: `[..., H, W]`, not zero on the foreground.
        parts: The number of boxes a side, from 1 to 16.

    Returns:
        int64 `[..., parts², 4]`, as (x0, y0, x1, y1) in pixels, row by row. An empty mask has empty
        boxes.

    Raises:
        ValueError: For `parts` out of range.
    """
    check_parts(parts)
    foreground = masks.to(torch.bool).to(torch.uint8)
    x, y = _cuts(foreground.amax(-2), parts), _cuts(foreground.amax(-1), parts)
    x0, y0, x1, y1 = x[..., None, :-1], y[..., :-1, None], x[..., None, 1:], y[..., 1:, None]
    return torch.stack(torch.broadcast_tensors(x0, y0, x1, y1), -1).flatten(-3, -2)


def _cuts(occupied: Tensor, parts: int) -> Tensor:
    # Not argmax, which torch.compile gets wrong on uint8.
    size = occupied.size(-1)
    places = torch.arange(size, device=occupied.device)
    begin = torch.where(occupied > 0, places, size).amin(-1, keepdim=True)
    end = torch.where(occupied > 0, places + 1, 0).amax(-1, keepdim=True)
    length = (end - begin).clamp(min=0)
    return begin + torch.arange(parts + 1, device=occupied.device) * length // parts


def check_parts(parts: int) -> None:
    if parts < 1 or parts > 16:
        raise ValueError(f"parts must be from 1 to 16, got {parts}")


def as_foreground(masks: Tensor, images: Tensor) -> Tensor:
    """Checked masks as booleans, on the images' device."""
    if not torch.jit.is_scripting():
        masks = as_tensor("masks", np.array(masks) if isinstance(masks, PIL.Image.Image) else masks)
    check_images(images)
    refuse_gradient("masks", masks)
    check_per_image("masks", masks, list(images.shape[-2:]), images)
    return masks.to(images.device, torch.bool)


def paste(
    images: Tensor, foreground: Tensor, backgrounds: Tensor, pieces: Tensor, positions: Tensor
) -> Tensor:
    if not torch.jit.is_scripting():
        backgrounds = unwrap(backgrounds, "backgrounds")
    check_images(backgrounds, "backgrounds")
    own = [images.size(-3), backgrounds.size(-2), backgrounds.size(-1)]
    check_per_image("backgrounds", backgrounds, own, images)
    backgrounds = backgrounds.to(images.device)
    if backgrounds.dtype != images.dtype:
        backgrounds = from_float(to_float(backgrounds), images.dtype)
    far = float(1 << 24)
    corners = positions.detach().float().nan_to_num(far).clamp(-far, far).floor().long()
    boxes, corners = torch.broadcast_tensors(pieces.unflatten(-1, [2, 2]), corners[..., None, :])
    numbers = torch.cat([boxes, corners[..., :1, :]], -2).flatten(-3)
    masks = foreground.to(torch.uint8)[..., None, :, :]
    return torch.ops.fovtransforms.paste(images, masks, backgrounds, numbers)
