"""The variable blur and Foveate, beside the usual OpenCV pyramid."""

import math
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

import fovtransforms as fov
from fovtransforms import functional as F

from .subject import OnBatch, Subject, extent_of

_PEER = "OpenCV blends a `pyrDown` and `pyrUp` pyramid by the same σ map."


def _level_variance(level: int) -> float:
    return 2 * (4**level - 1) / 3


def by_pyramid(sigma: np.ndarray, array: np.ndarray) -> np.ndarray:
    """Blend each level with the next at its own size, by weights that are linear in σ²."""
    variance, levels = cv2.multiply(sigma, sigma), [array]
    greatest = variance.max()
    while _level_variance(len(levels) - 1) < greatest:
        levels.append(cv2.pyrDown(levels[-1]))
    result = levels.pop()
    for level, fine in reversed(list(enumerate(levels))):
        low, high = _level_variance(level), _level_variance(level + 1)
        share = variance[:: 2**level, :: 2**level] - low
        share *= 1 / (high - low)
        share.clip(0, 1, out=share)
        coarse = cv2.pyrUp(result, dstsize=fine.shape[1::-1])
        result = cv2.blendLinear(coarse, fine, share, 1 - share)
    return result


def _with_gradient(function: OnBatch, leaf: Tensor, gradients: Tensor) -> OnBatch:
    leaf = leaf.clone().requires_grad_()
    return lambda _: torch.autograd.grad(function(leaf), leaf, gradients)[0]


def _radial_blur(images: Tensor, at_corners: float) -> Subject:
    height, width = images.shape[2:]
    y, x = (torch.arange(size, device=images.device) - size / 2 for size in (height, width))
    sigma = torch.hypot(x, y[:, None]) * (2 * at_corners / math.hypot(height, width))
    maps, gradients = sigma.repeat(len(images), 1, 1), images.flip(-1)
    learned, wider = maps.clone().requires_grad_(), 10 * maps

    def with_both(images: Tensor) -> Tensor:
        leaves = images.detach().requires_grad_(), learned
        return torch.autograd.grad(F.variable_blur(*leaves), leaves, gradients)[0]

    return Subject(
        f"Each image has a σ map that rises from its centre to its corners. {_PEER}",
        None,
        lambda images: F.variable_blur(images, maps),
        opencv=partial(by_pyramid, sigma.cpu().numpy()),
        others={
            "backward in σ": _with_gradient(partial(F.variable_blur, images), maps, gradients),
            "backward in the images and σ": with_both,
            "σ ten times as large": lambda images: F.variable_blur(images, wider),
        },
    )


def variable_blur(images: Tensor) -> Subject:
    """σ reaches 7.9 pixels at 224×224, and 16.5 at 1080p."""
    return _radial_blur(images, 7.9 * (max(images.shape[2:]) / 224) ** 0.343)


def mild_variable_blur(images: Tensor) -> Subject:
    """As a monitor's literal foveation is."""
    return _radial_blur(images, 2.3)


def foveate(images: Tensor) -> Subject:
    centres = (extent_of(images) / 2).repeat(len(images), 1)
    maps = fov.Foveate().sigma(images, centres)
    watson = fov.Foveate(acuity="watson", strength=20, field_of_view=50)
    watson_maps = watson.sigma(images, centres)
    return Subject(
        f"The default foveation, at the centre. {_PEER}",
        fov.Foveate("center"),
        lambda images: F.foveate(images, centres),
        opencv=partial(by_pyramid, maps[0].cpu().numpy()),
        others={
            "its blur alone": lambda images: F.variable_blur(images, maps),
            "backward in the fixations": _with_gradient(
                partial(F.foveate, images), centres, images.flip(-1)
            ),
            "Watson's model on a screen": lambda images: watson.at(images, centres),
            "that one's blur alone": lambda images: F.variable_blur(images, watson_maps),
        },
    )
