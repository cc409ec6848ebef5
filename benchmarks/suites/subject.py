"""What a transform gives the benchmark, and what helps to set one up."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

OnBatch = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Subject:
    """One transform.

    Attributes:
        transform: None if there is only a functional.
        masks: What `transform.at` takes after the images, if it needs anything.
        peers: Differentiable, on a batch of any dtype.
        opencv, pillow: Peers on one `[H, W, 3]` array, and on one picture.
        opencv_at_centre: That peer, if it is quicker when every fixation is the same.
        others: More ways to call ours, which are timed in the base case alone, with no peer.
        error: The most by which the functional misses its definition at this size.
        reads_all: Whether a small output depends on the whole input, whose copy is then the floor.
    """

    detail: str
    transform: Any
    functional: OnBatch | None = None
    masks: Tensor | None = None
    peers: dict[str, OnBatch] = field(default_factory=dict)
    opencv: Callable[[np.ndarray], Any] | None = None
    pillow: Callable[[Image.Image], object] | None = None
    opencv_at_centre: Callable[[np.ndarray], Any] | None = None
    others: dict[str, OnBatch] = field(default_factory=dict)
    error: Callable[[], float] | None = None
    reads_all: bool = False


def in_float(peer: OnBatch) -> OnBatch:
    """Let a peer that needs float32 take other images, as its users would."""

    def converting(images: Tensor) -> Tensor:
        result = peer(images.float())
        return (result.round_() if images.dtype == torch.uint8 else result).to(images.dtype)

    return converting


def opencv_gaussian(radius: int, sigma: float) -> Callable[[np.ndarray], np.ndarray]:
    """`sepFilter2D` is as quick as `GaussianBlur` on floats, and three times quicker on uint8."""
    taps = cv2.getGaussianKernel(2 * radius + 1, sigma, cv2.CV_32F)
    return lambda array: cv2.sepFilter2D(array, -1, taps, taps)


def extent_of(images: Tensor) -> Tensor:
    return torch.tensor(images.shape[:-3:-1], dtype=torch.float32, device=images.device)


def random_points(images: Tensor) -> Tensor:
    """A random point of each image."""
    return torch.rand(len(images), 2, device=images.device) * extent_of(images)
