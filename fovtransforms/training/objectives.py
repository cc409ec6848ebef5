"""What the loop minimises, and how it scores the result."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from .._utils.checks import check_amount, check_count
from .._utils.foreign_batches import as_labels
from ..attacks import fast_fgsm, pgd
from ..models import Classifier


class Objective(nn.Module):
    """A model and its loss. Subclass it to train with a loss of your own.

    Write `forward(*batch)`, which returns a training batch's mean loss, and `measure`.
    DistributedDataParallel wraps the whole objective, so it may call the model, or parts of it, any
    number of times. Override `train` to keep a frozen part in evaluation mode.

    Args:
        model: What the loop saves, so it must be of a kind that `models.save` takes.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def measure(self, *batch: Tensor) -> dict[str, Tensor]:
        """Score each sample of a held-out batch.

        Args:
            *batch: Tensors on the device, with a row for each sample.

        Returns:
            Scores `[B]` by name. The best epoch is the one with the highest mean of the first.
        """
        raise NotImplementedError

    def check(self, *batch: Tensor) -> None:
        """Refuse a batch that would mislead. By default, none is refused.

        Only the first batch of a job, and of each scoring, is checked, so this may wait for the
        GPU.

        Args:
            *batch: Tensors on the device, with a row for each sample.

        Raises:
            ValueError: To stop the run.
        """


class Classification(Objective):
    """Cross-entropy, with optional attacks and mixing. Validation uses none of the options.

    Args:
        model: A classifier, from images to logits.
        eps: Train on images that are attacked within this L∞ bound, where white is 1.
        label_smoothing: The share of each label that is spread over all classes.
        mixup: Blend each image and label with its neighbour's, by a share drawn for each batch from
            Beta(`mixup`, `mixup`). 0.2 is usual.
        cutmix: Or paste in a box of the neighbour's, whose area is such a share. 1 is usual.
        attack_steps: The attack's steps: 1 is fast adversarial training, and more are steps of PGD.

    Raises:
        ValueError: For both `mixup` and `cutmix`, a negative one, or `attack_steps` without `eps`.
    """

    def __init__(
        self,
        model: nn.Module,
        eps: float = 0.0,
        label_smoothing: float = 0.0,
        mixup: float = 0.0,
        cutmix: float = 0.0,
        attack_steps: int = 1,
    ) -> None:
        super().__init__(model)
        check_options(eps, mixup, cutmix, attack_steps)
        self.eps, self.attack_steps = eps, attack_steps
        self.label_smoothing, self.mixup, self.cutmix = label_smoothing, mixup, cutmix

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        """Compute a batch's mean loss.

        Args:
            images: `[B, 3, H, W]`, float in [0, 1] or uint8.
            labels: Integers `[B]` or `[B, 1]`, or float probabilities `[B, classes]`.
        """
        labels = as_labels(labels)
        if (self.eps or self.mixup) and images.dtype == torch.uint8:
            images = images / 255
        if self.attack_steps > 1:
            images = pgd(self.model, images, labels, self.eps, self.attack_steps)
        elif self.eps:
            images = fast_fgsm(self.model, images, labels, self.eps)
        loss = partial(nn.functional.cross_entropy, label_smoothing=self.label_smoothing)
        if not (alpha := self.mixup or self.cutmix):
            return loss(self.model(images), labels)
        share = torch.distributions.Beta(alpha, alpha).sample().item()
        if self.mixup:
            images = images.lerp(images.roll(1, 0), share)
        else:
            images, share = _paste_box(images, share)
        logits = self.model(images)
        return (1 - share) * loss(logits, labels) + share * loss(logits, labels.roll(1, 0))

    def measure(self, *batch: Tensor) -> dict[str, Tensor]:
        """Score each sample of a held-out batch.

        Args:
            *batch: Images and labels, as for `forward`. Any further fields are ignored.

        Returns:
            The "accuracy", as hits, and the "loss", each `[B]`.
        """
        images, labels = batch[0], as_labels(batch[1])
        logits = self.model(images)
        likeliest = labels.argmax(1) if labels.ndim == 2 else labels
        return {
            "accuracy": logits.argmax(1) == likeliest,
            "loss": nn.functional.cross_entropy(logits, labels, reduction="none"),
        }

    def check(self, *batch: Tensor) -> None:
        """Refuse a batch that a `Classifier` would misread.

        Args:
            *batch: Images and labels, as for `forward`.

        Raises:
            ValueError: If labels are missing or out of range, or the images are plainly not in [0,
                1].
        """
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


def check_options(eps: float, mixup: float, cutmix: float, attack_steps: int) -> None:
    """Raise a ValueError for options of `Classification` that cannot all act."""
    check_amount("mixup", mixup)
    check_amount("cutmix", cutmix)
    check_count("attack_steps", attack_steps)
    if mixup and cutmix:
        raise ValueError("Choose mixup or cutmix, not both")
    if attack_steps > 1 and not eps:
        raise ValueError("attack_steps has no effect without eps, the bound of the attack")


def _paste_box(images: Tensor, share: float) -> tuple[Tensor, float]:
    """CutMix (Yun et al. 2019). The box may overhang, so this also returns the share pasted."""

    def span(side: int) -> slice:
        centre, reach = int(torch.randint(side, ())), round(side * math.sqrt(share) / 2)
        return slice(max(centre - reach, 0), centre + reach)

    box = ..., span(images.shape[-2]), span(images.shape[-1])
    mixed = images.clone()
    mixed[box] = images[box].roll(1, 0)
    return mixed, images[box].numel() / images.numel()
