"""Fitting images to a model: the crop, downsampling, and resizing to the model's own size."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from ...datasets import Samples
from ...datasets.loading.crops import Crop
from ...models import Falcon
from ...models.attributes import crop_of, takes_one_size
from ..protocol import Protocol

Resize = Callable[[Tensor], Tensor]


def shrink(images: Tensor, side: int) -> Tensor:
    """Downsample as GFNet's glance does, and clamp to [0, 1]."""
    if side > min(images.shape[2:]):
        raise ValueError(f"Crops of {images.shape[3]} pixels cannot be downsampled to {side}")
    return nn.functional.interpolate(images, side, mode="bicubic", align_corners=True).clamp(0, 1)


def choose_crop(network: nn.Module, protocol: Protocol, samples: Samples) -> Crop:
    """The protocol's crop, and where it is silent the model's."""
    own = crop_of(network)
    size = protocol.size or own.size or 224
    if samples.store.cropped:
        return Crop.of(size)  # which cuts nothing from a square
    if protocol.corruption:
        return Crop.of(size, protocol.preset or own.preset)
    if protocol.preset:
        interpolation = protocol.interpolation or "bilinear"
        return Crop.of(size, protocol.preset, interpolation, protocol.crop_ratio)
    interpolation = protocol.interpolation or own.interpolation
    return Crop.of(size, own.preset, interpolation, protocol.crop_ratio or own.crop_ratio)


def crop_fields(crop: Crop) -> dict[str, Any]:
    """The fields of a protocol that ask for this crop."""
    return {
        "size": crop.width,
        "preset": crop.preset,
        "crop_ratio": crop.crop_ratio,
        "interpolation": crop.interpolation,
    }


def choose_resizes(network: nn.Module, protocol: Protocol, crop: Crop | None) -> list[Resize]:
    """What happens to a crop, after any attack, on its way to the network."""
    resizes: list[Resize] = []
    if protocol.downsample and not protocol.downsample_first:
        resizes.append(partial(shrink, side=protocol.downsample))
    own_size, given = crop_of(network).size, protocol.downsample or (crop and crop.width)
    # FALcon squashes any image for itself, and downsampling is meant to reach the model.
    fits = takes_one_size(network) if protocol.downsample else not isinstance(network, Falcon)
    if fits and given and own_size not in (None, given):
        fit = partial(nn.functional.interpolate, size=own_size, mode="bilinear", antialias=True)
        resizes.append(fit)
    return resizes
