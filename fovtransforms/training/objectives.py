"""What the loop minimises, and how it scores the result."""

from functools import partial

import torch
from torch import Tensor, nn

from .._utils.foreign_batches import as_labels
from ..attacks import fast_fgsm
from ..models import Classifier


class Objective(nn.Module):
    """A model and its loss. The loop saves `model`, which must be of a kind that `load` knows.

    `forward(*batch)` returns a training batch's mean loss. DistributedDataParallel wraps the whole
    objective, so it may call the model, or parts of it, any number of times. Override `train` to
    keep a frozen part in evaluation mode.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def measure(self, *batch: Tensor) -> dict[str, Tensor]:
        """Return named `[B]` scores of a held-out batch. The highest mean of the first is best."""
        raise NotImplementedError

    def check(self, *batch: Tensor) -> None:
        """Raise a ValueError for a batch that would mislead. Few are checked, so it may wait."""


class Classification(Objective):
    """Cross-entropy on `(images, labels)`. Validation uses none of the options.

    Args:
        eps: Train on images that are attacked within this L∞ bound, where white is 1.
        label_smoothing: The share of each label that is spread over all classes.
        mixup: Blend each image and label with its neighbour's, by a share drawn for each batch from
            Beta(`mixup`, `mixup`). 0.2 is usual.
    """

    def __init__(
        self, model: nn.Module, eps: float = 0.0, label_smoothing: float = 0.0, mixup: float = 0.0
    ) -> None:
        super().__init__(model)
        self.eps, self.label_smoothing, self.mixup = eps, label_smoothing, mixup

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        labels = as_labels(labels)
        if (self.eps or self.mixup) and images.dtype == torch.uint8:
            images = images / 255
        if self.eps:
            images = fast_fgsm(self.model, images, labels, self.eps)
        loss = partial(nn.functional.cross_entropy, label_smoothing=self.label_smoothing)
        if not self.mixup:
            return loss(self.model(images), labels)
        share = torch.distributions.Beta(self.mixup, self.mixup).sample().item()
        logits = self.model(images.lerp(images.roll(1, 0), share))
        return (1 - share) * loss(logits, labels) + share * loss(logits, labels.roll(1, 0))

    def measure(self, *batch: Tensor) -> dict[str, Tensor]:
        images, labels = batch[0], as_labels(batch[1])
        logits = self.model(images)
        return {
            "accuracy": logits.argmax(1) == labels,
            "loss": nn.functional.cross_entropy(logits, labels, reduction="none"),
        }

    def check(self, *batch: Tensor) -> None:
        if len(batch) < 2:
            raise ValueError("A batch needs images, and labels that are numbers")
        if not isinstance(self.model, Classifier):
            return
        images, labels, count = batch[0], as_labels(batch[1]), len(self.model.classes)
        if images.is_floating_point() and (images.min() < -0.75 or images.max() > 2):
            raise ValueError(
                f"These images run from {images.min():.3g} to {images.max():.3g}. The classifier "
                "normalises for itself, so give it uint8, or floats in [0, 1]"
            )
        if not labels.is_floating_point() and (labels.min() < 0 or labels.max() >= count):
            raise ValueError(
                f"These labels run from {labels.min()} to {labels.max()}, and the classifier's "
                f"from 0 to {count - 1}"
            )
