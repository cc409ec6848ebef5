"""What the loop minimises, and how it scores the result."""

import torch
from torch import Tensor, nn

from ..attacks import fast_fgsm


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


class Classification(Objective):
    """Cross-entropy on `(images, labels)`; with `eps`, on images attacked within that L∞ bound."""

    def __init__(self, model: nn.Module, eps: float = 0.0) -> None:
        super().__init__(model)
        self.eps = eps

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        if self.eps:
            pixels = images / 255 if images.dtype == torch.uint8 else images
            images = fast_fgsm(self.model, pixels, labels, self.eps)
        return nn.functional.cross_entropy(self.model(images), labels)

    def measure(self, *batch: Tensor) -> dict[str, Tensor]:
        images, labels = batch
        logits = self.model(images)
        return {
            "accuracy": logits.argmax(1) == labels,
            "loss": nn.functional.cross_entropy(logits, labels, reduction="none"),
        }
