"""The one-step attack of fast adversarial training (Wong et al. 2020)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode, then give each of its modules its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def fast_fgsm(model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    """Start anywhere within L∞ distance `eps`, then step 1.25 `eps` up the loss's gradient sign.

    `images` are float in [0, 1], and the result stays in that range and within `eps` of them. The
    model's mode, statistics and gradients are left as they were.
    """
    if not images.is_floating_point():
        raise TypeError(f"images must be float in [0, 1], not {images.dtype}")
    if not 0 <= eps <= 1:
        raise ValueError(f"eps is in units of [0, 1] pixels, so {eps} is out of range")
    images = images.detach()
    start = (images + torch.empty_like(images).uniform_(-eps, eps)).clamp_(0, 1).requires_grad_()
    with evaluating(model), torch.enable_grad():
        # A mean would shrink the gradient until some of it underflowed in half precision.
        loss = nn.functional.cross_entropy(model(start), labels, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, start)
    # Where half precision overflows instead, the pixel stays at its start.
    stepped = start.detach() + 1.25 * eps * gradient.nan_to_num().sign()
    return stepped.clamp_(images - eps, images + eps).clamp_(0, 1)
