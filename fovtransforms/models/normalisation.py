"""The normalisation that goes before a network, and the one rule for a bare network's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalise(nn.Module):
    """Standardises each channel of `[..., 3, H, W]` images, with constants that are saved."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([float(m) for m in mean]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([float(s) for s in std]).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def imagenet_normalise() -> Normalise:
    return Normalise((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def is_bare(network: nn.Module) -> bool:
    """Whether it is timm's or torchvision's own classifier, which expects normalised images."""
    return type(network).__module__.startswith(("timm.models.", "torchvision.models."))


def normalisation_for(network: nn.Module) -> Normalise:
    """What a bare network's weights expect. Any other module takes [0, 1] images as they are."""
    if not is_bare(network):
        normalise = Normalise([0] * 3, [1] * 3)
    elif stated := getattr(network, "pretrained_cfg", None):
        normalise = Normalise(stated["mean"], stated["std"])
    else:
        normalise = imagenet_normalise()
    floats = (weight for weight in network.parameters() if weight.is_floating_point())
    return normalise.to(next(floats, normalise.mean))


def with_own_normalisation(network: nn.Module) -> nn.Module:
    """Make a bare timm or torchvision classifier take [0, 1] images, and leave others alone."""
    if not is_bare(network):
        return network
    wrapper = nn.Sequential(normalisation_for(network), network)
    wrapper.training = network.training
    return wrapper
