"""Which parts of an image a classifier's answer rests on."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor, nn

from .._utils.checks import check_count
from ..attacks.target import as_logits, check_labels
from ..models.active.common import at_least_float32
from ..models.active.pictures import as_picture
from ..models.inputs import as_float
from ..models.state import evaluating

_DARKEST = 0.15  # leaves the picture just visible
_HAZE = 0.4  # lets a shadow show on black
_FLAT = 0.001  # A map that spans less is not stretched, or rounding would look like a pattern.


@torch.no_grad()
def occlusion_map(
    model: nn.Module,
    images: Tensor,
    labels: Tensor | None = None,
    *,
    side: int = 32,
    stride: int = 8,
    colour: float | Sequence[float] | None = None,
    chunk_size: int = 64,
) -> Tensor:
    """Slide a plain square over each image, and see what is left of a label's probability.

    Args:
        model: From [0, 1] images to logits. It runs in evaluation mode.
        images: `[B, 3, H, W]`, float in [0, 1] or uint8.
        labels: `[B]`; by default, the model's predictions for the uncovered images.
        side: Of the square, in pixels. It is cut to fit a smaller image.
        stride: Between squares, at most `side`. The last row and column are flush with the edge.
        colour: A grey level or (R, G, B), in [0, 1]; by default, each image's mean colour.
        chunk_size: The most images that exist, and that the model sees, at once.

    Returns:
        `[B, H, W]`: each pixel's mean probability over the squares that cover it. Lower is more
        important.

    Raises:
        ValueError: For shapes or values outside the above.
    """
    for name, count in (("side", side), ("stride", stride), ("chunk_size", chunk_size)):
        check_count(name, count)
    if stride > side:
        raise ValueError(f"A stride of {stride} leaves gaps between squares of side {side}")
    images = as_float(images, images.dtype if images.is_floating_point() else torch.float32)
    if labels is not None:
        check_labels(labels, len(images))
    fills = images.mean((2, 3)) if colour is None else _checked_colour(colour, images)
    rows, columns = (_covers(length, side, stride, images.device) for length in images.shape[2:])
    left = at_least_float32(images.new_empty(len(images), len(rows), len(columns)))
    if not len(images):
        return left.new_empty(0, *images.shape[2:])

    def classify(chunk: Tensor) -> Tensor:
        return as_logits(model(chunk), len(chunk))

    with evaluating(model):
        if labels is None:
            labels = torch.cat([classify(chunk).argmax(1) for chunk in images.split(chunk_size)])
        labels = labels.to(images.device, torch.int64)
        for places in torch.arange(left.numel(), device=images.device).split(chunk_size):
            index, row, column = torch.unravel_index(places, left.shape)
            hidden = rows[row, None, :, None] & columns[column, None, None, :]
            logits = classify(torch.where(hidden, fills[index, :, None, None], images[index]))
            probabilities = logits.to(left.dtype).softmax(1)
            left.view(-1)[places] = probabilities.gather(1, labels[index, None])[:, 0]

    # The squares lie on a grid, so the mean is taken along one axis and then the other.
    down, across = (covers.to(left.dtype) / covers.sum(0) for covers in (rows, columns))
    with torch.autocast(images.device.type, enabled=False):
        return down.T @ left @ across


def _checked_colour(colour: float | Sequence[float], images: Tensor) -> Tensor:
    fill = torch.as_tensor(colour).flatten()
    if len(fill) not in (1, 3) or not ((fill >= 0) & (fill <= 1)).all():
        raise ValueError(f"colour must be one or three numbers in [0, 1], not {colour}")
    return fill.to(images).expand(len(images), 3)


def _covers(length: int, side: int, stride: int, device: torch.device) -> Tensor:
    """Which pixels of an axis each square covers, `[squares, length]`."""
    last = max(length - side, 0)
    starts = torch.arange(0, last + stride, stride, device=device).clamp(max=last)
    offsets = torch.arange(length, device=device) - starts[:, None]
    return (offsets >= 0) & (offsets < side)


def draw_occlusion_map(image: Tensor, probabilities: Tensor) -> Image.Image:
    """Shade a pale copy of an image, darkest where covering it costs the most.

    Args:
        image: `[3, H, W]`, float in [0, 1] or uint8.
        probabilities: `[H, W]`, that image's row of `occlusion_map`.

    Raises:
        ValueError: If their sizes differ.
    """
    if probabilities.shape != image.shape[1:]:
        raise ValueError(f"A map of {list(probabilities.shape)} is not of {list(image.shape)}")
    fall = (probabilities.max() - probabilities).to(image.device)
    pale = _HAZE + (1 - _HAZE) * as_float(image[None], torch.float32)[0]
    return as_picture(pale * (1 - (1 - _DARKEST) * fall / fall.max().clamp(min=_FLAT)))
