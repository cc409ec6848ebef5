"""Letting a model predict only the classes that ImageNet-A has."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..._utils.imagenet import imagenet_a_classes, imagenet_classes
from ...datasets import DataError, Samples
from ...models import Falcon, GFNet
from ..protocol import ClassSubset


def choose_subset(asked: ClassSubset | None, samples: Samples | None) -> ClassSubset | None:
    """The subset as it acts: None unless it is asked for, or the data is ImageNet-A."""
    if samples is None:
        return asked if asked == "imagenet-a" else None
    kept, found = set(imagenet_a_classes()), set(samples.store.classes)
    named = {"imagenet-a", "imagenet_a"} & {part.lower() for part in samples.store.path.parts}
    if asked != "imagenet-a" and not (found == kept or (named and found < kept)):
        return None
    if asked == "all":
        return asked
    if strays := {samples.classes[label] for label in set(samples.labels.tolist())} - kept:
        raise DataError(f"{samples.store.path} has {min(strays)}, which ImageNet-A has not")
    return "imagenet-a"


class ImageNetAMask(nn.Module):
    """Gives −∞ as the logits of those `classes`, by default ImageNet's, that ImageNet-A lacks."""

    def __init__(self, classes: Sequence[str] | None = None) -> None:
        super().__init__()
        kept = set(imagenet_a_classes())
        self.dropped = torch.tensor([name not in kept for name in classes or imagenet_classes()])

    def forward(self, logits: Tensor) -> Tensor:
        if logits.shape[-1] != len(self.dropped):
            raise ValueError(
                f"The model has {logits.shape[-1]} outputs, not {len(self.dropped)}, so "
                "ImageNet-A's cannot be told. Set model.classes to the WordNet id of each"
            )
        self.dropped = self.dropped.to(logits.device)
        return logits.masked_fill(self.dropped, -math.inf)

    def steer(self, model: nn.Module) -> None:
        """Make each FALcon in `model` rank its boxes, and each GFNet exit, by masked logits."""
        for part in list(model.modules()):
            if isinstance(part, Falcon):
                part.ventral = nn.Sequential(part.ventral, self)
            elif isinstance(part, GFNet):
                part.classifier.add_module("fc", nn.Sequential(part.classifier.fc, self))
