"""The loader's operators, on bytes: `resized_crop` and `augment`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as tv

from .library import register

_RECOLOURINGS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "Color": lambda image, magnitude: tv.adjust_saturation(image, 1 + magnitude),
    "Sharpness": lambda image, magnitude: tv.adjust_sharpness(image, 1 + magnitude),
    "Brightness": lambda image, magnitude: tv.adjust_brightness(image, 1 + magnitude),
    "Contrast": lambda image, magnitude: tv.adjust_contrast(image, 1 + magnitude),
    "Posterize": lambda image, magnitude: tv.posterize(image, int(magnitude)),
    "Solarize": lambda image, magnitude: tv.solarize(image, magnitude),
    "AutoContrast": lambda image, _: tv.autocontrast(image),
    "Equalize": lambda image, _: tv.equalize(image),
    "Invert": lambda image, _: tv.invert(image),
}
#: An operation's code is its place here. The names are torchvision's, but for "Warp".
OPERATIONS = ("Identity", "Warp", *_RECOLOURINGS)


def resized_crop_twin(
    pixels: Tensor, rows: list[int], columns: list[int], flip: bool, reflect: bool, bicubic: bool
) -> Tensor:
    # Only the CPU resizes bytes, and only with channels last does it take a width of one pixel.
    image = pixels[None, ..., :3].cpu().contiguous().permute(0, 3, 1, 2)
    mode = "bicubic" if bicubic else "bilinear"
    size = rows[0], columns[0]
    image = torch.nn.functional.interpolate(image, size, mode=mode, antialias=True)[0]
    for dim, (length, first, count) in ((1, rows), (2, columns)):
        index, period = torch.arange(first, first + count), max(2 * length - 2, 1)
        kept = image.index_select(dim, torch.minimum(index % period, -index % period))
        outside = ((index < 0) | (index >= length)).nonzero()[:, 0]
        image = kept if reflect else kept.index_fill(dim, outside, 0)
    return (image.flip(2) if flip else image).to(pixels.device)


def augment_twin(images: Tensor, steps: Tensor, warps: Tensor) -> Tensor:
    """Unlike other twins this reads values, so a loader leaves it to its workers if it can."""
    result = images.clone(memory_format=torch.contiguous_format)
    for image, pair in zip(result, steps.tolist(), strict=True):
        for code, magnitude in pair:
            if (name := OPERATIONS[int(code)]) == "Warp":
                sources = warps[int(magnitude)].long()
                image.copy_(image.flatten(1)[:, sources] * (sources >= 0))
            elif name != "Identity":
                image.copy_(_RECOLOURINGS[name](image, magnitude))
    return result


def _no_gradient(ctx: Any, gradients: Tensor) -> tuple[None, ...]:
    return (None,) * len(ctx.needs_input_grad)


register(
    "resized_crop",
    twin=resized_crop_twin,
    fake=lambda pixels, rows, columns, *_: pixels.new_empty(3, rows[2], columns[2]),
    backward=_no_gradient,
)
register(
    "augment",
    twin=augment_twin,
    fake=lambda images, *_: images.new_empty(images.shape),
    backward=_no_gradient,
)
