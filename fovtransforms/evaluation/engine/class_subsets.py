"""Letting a model predict only the classes that ImageNet-A has."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..._utils.imagenet import imagenet_a_classes, imagenet_classes
from ...datasets import DataError, Samples
from ...models import Falcon, GFNet
from ...models.attributes import attribute
from ..protocol import Protocol
from .vicinity import Vicinity

_NAME = "imagenet-a"


def is_imagenet_a(samples: Samples) -> bool:
    """Whether the data has just its 200 classes, or some of them under a path with its name."""
    found, theirs = set(samples.store.classes), set(imagenet_a_classes())
    named = {_NAME, "imagenet_a"} & {part.lower() for part in samples.store.path.parts}
    return found == theirs or (bool(named) and found < theirs)


def restrict(model: nn.Module, samples: Samples, protocol: Protocol) -> Protocol:
    """Mask the model's other classes if `protocol` says so, and return it as it then acts."""
    if protocol.class_subset != _NAME and not is_imagenet_a(samples):
        return protocol.without("class_subset")
    if protocol.class_subset == "all":
        return protocol
    kept = set(imagenet_a_classes())
    if strays := {samples.classes[label] for label in set(samples.labels.tolist())} - kept:
        raise DataError(f"{samples.store.path} has {min(strays)}, which ImageNet-A has not")
    keep_imagenet_a(model)
    return replace(protocol, class_subset=_NAME)


def keep_imagenet_a(model: nn.Module) -> None:
    """From now on, give the logits of the model's other classes as −∞.

    FALcon ranks its boxes, and GFNet decides to exit, by the masked logits.
    """
    kept, classes = set(imagenet_a_classes()), attribute(model, "classes") or imagenet_classes()
    mask = partial(_mask, torch.tensor([name not in kept for name in classes]))
    inner: list[nn.Module] = [part.ventral for part in model.modules() if isinstance(part, Falcon)]
    inner += [part.classifier.fc for part in model.modules() if isinstance(part, GFNet)]
    inner += model.held if isinstance(model, Vicinity) else []
    for part in inner if isinstance(model, Falcon) else [*inner, model]:
        part.register_forward_hook(mask)


def _mask(dropped: Tensor, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    if output.shape[-1] != len(dropped):
        raise ValueError(
            f"The model has {output.shape[-1]} outputs, not {len(dropped)}, so ImageNet-A's cannot "
            "be told. Set model.classes to the WordNet id of each"
        )
    return output.masked_fill(dropped.to(output.device), -math.inf)
