"""Fitting images to a model: the crop, downsampling, and resizing to the model's own size."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from ...models import Falcon, GFNet
from ...models.attributes import attribute, takes_one_size
from ..protocol import Protocol


def shrink(images: Tensor, side: int) -> Tensor:
    """Downsample as GFNet's glance does, and clamp to [0, 1]."""
    return nn.functional.interpolate(images, side, mode="bicubic", align_corners=True).clamp(0, 1)


def _fit(images: Tensor, side: int) -> Tensor:
    return nn.functional.interpolate(images, side, mode="bilinear", antialias=True)


class Resized(nn.Module):
    """A model behind some resizes. Any fixations are in the pixels that come out of them."""

    def __init__(self, model: nn.Module, resizes: Sequence[Callable[[Tensor], Tensor]]) -> None:
        super().__init__()
        self.model, self.resizes, self.training = model, resizes, model.training

    def forward(self, images: Tensor, *fixations: Tensor) -> Tensor:
        return self.model(seen_by(self, images), *fixations)


def bare(model: nn.Module) -> nn.Module:
    """The model without its resizes."""
    return model.model if isinstance(model, Resized) else model


def framed_like(model: nn.Module, other: nn.Module) -> nn.Module:
    """`other`, behind any resizes that `model` has."""
    return Resized(other, model.resizes) if isinstance(model, Resized) else other


def seen_by(model: nn.Module, images: Tensor) -> Tensor:
    """The images that reach `bare(model)`."""
    for resize in model.resizes if isinstance(model, Resized) else ():
        images = resize(images)
    return images


def frame(model: nn.Module, protocol: Protocol) -> tuple[nn.Module, Protocol, int, str]:
    """Return a model that takes the protocol's crops, the protocol as it acts, and that crop."""
    own_size = attribute(model, "size")
    size = protocol.size or own_size or 224
    preset = protocol.preset or attribute(model, "preset", "short-side")
    if (protocol.downsample or 0) > size:
        raise ValueError(f"Crops of {size} pixels cannot be downsampled to {protocol.downsample}")
    if isinstance(model, GFNet) and not protocol.downsample_first:
        protocol = replace(protocol, downsample=None)

    resizes = []
    if protocol.downsample and not protocol.downsample_first:
        resizes.append(partial(shrink, side=protocol.downsample))
    # FALcon squashes any image for itself, and downsampling is meant to reach the model.
    fits = takes_one_size(model) if protocol.downsample else not isinstance(model, Falcon)
    if fits and own_size not in (None, protocol.downsample or size):
        resizes.append(partial(_fit, side=own_size))
    # A result gives the crop with its model.
    protocol = protocol.without("size", "preset")
    return Resized(model, resizes) if resizes else model, protocol, size, preset
