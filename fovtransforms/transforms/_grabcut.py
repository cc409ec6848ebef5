"""Foreground masks from OpenCV's GrabCut: the one step that runs on the CPU and never scripts."""

import numpy as np
import torch
from torch import Tensor

from .._utils.extras import require
from ..core.images import from_float
from ._backgrounds import as_channels

_ITERATIONS = 5
_INSET = 0.05
_LEAST_SIDE = 8
_FLAT_SHARE = 0.9


def grabcut(images: Tensor) -> Tensor:
    """Find each image's foreground with OpenCV's GrabCut, starting from a box inset by 5%.

    It runs on the CPU, and reseeds OpenCV's generator so that the result is repeatable.

    Args:
        images: `[..., C, H, W]`, float in [0, 1] or uint8.

    Returns:
        Boolean masks `[..., H, W]`, on the images' device.

    Raises:
        ValueError: If an image is under 8 pixels a side, or no foreground is found in it.
        ImportError: Without OpenCV, which the extra "grabcut" installs.
    """
    cv2 = require("cv2", "grabcut")
    height, width = images.shape[-2:]
    if min(height, width) < _LEAST_SIDE:
        raise ValueError(f"GrabCut needs {_LEAST_SIDE} pixels a side, got {height}x{width}")
    left, top = max(round(width * _INSET), 1), max(round(height * _INSET), 1)
    box = left, top, width - 2 * left, height - 2 * top
    pixels = from_float(as_channels(images.detach().cpu(), 3), torch.uint8)
    pixels = pixels.reshape(-1, 3, height, width).movedim(1, -1).contiguous()
    masks = torch.empty(pixels.shape[:-1], dtype=torch.bool)
    for number, image in enumerate(pixels.numpy()):
        labels = np.zeros((height, width), np.uint8)
        cv2.setRNGSeed(0)
        cv2.grabCut(
            _without_ties(image), labels, box, None, None, _ITERATIONS, cv2.GC_INIT_WITH_RECT
        )
        masks[number] = torch.from_numpy((labels == cv2.GC_FGD) | (labels == cv2.GC_PR_FGD))
        if not masks[number].any():
            raise ValueError(f"GrabCut found no foreground in image {number}; give it a Mask")
    return masks.view(*images.shape[:-3], height, width).to(images.device)


def _without_ties(image: np.ndarray) -> np.ndarray:
    """Dither an image that is nearly all one colour, by one level.

    Its foreground and background would be equally likely everywhere, and the cut take minutes.
    """
    if (image == np.median(image, (0, 1))).all(-1).mean() < _FLAT_SHARE:
        return image
    return image ^ np.random.default_rng(0).integers(2, size=image.shape, dtype=np.uint8)
