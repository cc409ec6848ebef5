"""The model as an attack sees it: a loss and a gradient for each image."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._utils.checks import check_count
from .ball import per_image

_LINEAR_BELOW = -20.0  # Here log(softplus(x)) and x agree to 1e-9.


def as_logits(output: object, count: int) -> Tensor:
    """A model's output for `count` images as `[count, classes]`, or a ValueError."""
    logits = getattr(output, "logits", output)  # as Hugging Face's models give them
    if isinstance(logits, Tensor) and logits.ndim == 1 and count == 1:
        logits = logits[None]  # The model squeezed its batch away.
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != count:
        given = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise ValueError(
            f"The model must give [B, classes] logits, but {count} images gave {given}"
        )
    return logits


def check_labels(labels: Tensor, count: int) -> None:
    """Raise a ValueError unless there is one whole label for each of `count` images."""
    if labels.shape != (count,) or labels.is_floating_point():
        raise ValueError(
            f"labels must be [{count}] integers, not {list(labels.shape)} of {labels.dtype}"
        )


def log_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The logarithm of each image's cross-entropy, `[B]`.

    It ranks images as the cross-entropy does and its gradient points the same way, so an attack
    takes the same steps. But it does not round to zero on a confident model, which would stall one.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    own = labels[:, None]
    log_odds = logits.scatter(1, own, -math.inf).logsumexp(1) - logits.gather(1, own)[:, 0]
    exact = nn.functional.softplus(log_odds.clamp_min(_LINEAR_BELOW)).log()
    return torch.where(log_odds < _LINEAR_BELOW, log_odds, exact)


def pixel_gradient(values: Tensor, images: Tensor, shares: Tensor | None = None) -> Tensor:
    """The gradient of the sum of `values` × `shares`. No weight's gradient is computed."""
    gradient = None
    if values.requires_grad:
        # A mean would shrink the gradient until some of it underflowed in half precision.
        shares = torch.ones_like(values) if shares is None else shares
        (gradient,) = torch.autograd.grad(values, images, shares, allow_unused=True)
    if gradient is None:
        warnings.warn("No gradient reaches the images, so the attack is blind", stacklevel=2)
        return torch.zeros_like(images)
    return gradient.nan_to_num()  # Where it overflows instead, a NaN leaves its pixel in place.


class Response(NamedTuple):
    loss: Tensor  # [B]: rises with the mean cross-entropy over the draws
    gradient: Tensor  # of that loss, shaped like the images
    fooled: Tensor  # [B]: whether every draw was misclassified


def pooled(draws: Iterable[Response]) -> Response:
    """The response whose cross-entropy is the sum of the draws'."""
    remaining = iter(draws)
    loss, gradient, fooled = next(remaining)
    for draw in remaining:
        loss = torch.logaddexp(loss, draw.loss)
        share = (draw.loss - loss).exp().nan_to_num().to(gradient.dtype)
        gradient = gradient.lerp(draw.gradient, per_image(share))
        fooled = fooled & draw.fooled
    return Response(loss, gradient, fooled)


@dataclass(frozen=True)
class Target:
    """A model with each image's label and, if they are frozen, its `[B, K, 2]` fixations."""

    model: nn.Module
    labels: Tensor
    fixations: Tensor | None = None
    eot: int = 1

    @classmethod
    def of(
        cls,
        model: nn.Module,
        images: Tensor,
        labels: Tensor,
        fixations: Tensor | None = None,
        eot: int = 1,
    ) -> "Target":
        """Check an attack's arguments, and return its target."""
        check_count("eot", eot)
        if torch.is_inference_mode_enabled():
            raise ValueError("Attacks need gradients: use torch.no_grad(), not inference_mode()")
        count = len(images)
        check_labels(labels, count)
        if fixations is not None:
            if fixations.ndim != 3 or len(fixations) not in (1, count):
                raise ValueError(
                    f"fixations must be [{count}, K, 2] or [1, K, 2], not {list(fixations.shape)}"
                )
            fixations = fixations.detach().to(images.device).expand(count, -1, -1)
        return cls(model, labels.to(images.device, torch.int64), fixations, eot)

    def select(self, rows: Tensor | slice) -> "Target":
        fixations = None if self.fixations is None else self.fixations[rows]
        return replace(self, labels=self.labels[rows], fixations=fixations)

    def logits(self, images: Tensor) -> Tensor:
        fixations = () if self.fixations is None else (self.fixations,)
        return as_logits(self.model(images, *fixations), len(images))

    def respond(self, images: Tensor, differentiate: bool = True) -> Response:
        """Average `eot` passes, holding one at a time. Without `differentiate`, gradients are 0."""
        return pooled(self._respond_once(images, differentiate) for _ in range(self.eot))

    def direction(self, images: Tensor) -> Tensor:
        """The gradient of `respond` up to a positive factor for each image, which is cheaper."""
        if self.eot > 1:
            return self.respond(images).gradient
        images, own = images.detach().requires_grad_(), self.labels[:, None]
        with torch.enable_grad():
            logits = self.logits(images)
        odds_gradient = logits.detach().scatter(1, own, -math.inf).softmax(1).scatter_(1, own, -1)
        return pixel_gradient(logits, images, odds_gradient)

    def _respond_once(self, images: Tensor, differentiate: bool) -> Response:
        images = images.detach().requires_grad_(differentiate)
        with torch.set_grad_enabled(differentiate):
            logits = self.logits(images)
            loss = log_cross_entropy(logits, self.labels)
            gradient = pixel_gradient(loss, images) if differentiate else torch.zeros_like(images)
        return Response(loss.detach(), gradient, logits.argmax(1) != self.labels)
