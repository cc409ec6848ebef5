"""The paper's augmentation policies, with one draw per image.

Each policy applies two operations. It is written out as a table of all the pairs that it can pick
and their probabilities, so that one uniform number decides an image's fate.
"""

import itertools
from functools import lru_cache

import numpy as np
import torch
import torchvision.transforms
from torch import Tensor

from ...core.augment import OPERATIONS
from ...core.library import ops
from .operations import Operation

AUGMENTATIONS = ("randaugment", "autoaugment", "crop-flip", "resized-crop", "none")
"""The augmentations for training, which `make_loader` describes."""
_IDENTITY = Operation("Identity")
_PART_BYTES = 2**20

Outcomes = list[tuple[Operation, float]]


class AugmentationPolicy:
    """A distribution over pairs of operations, for images of one `size`.

    `pairs` `[N, 2]` are indices into `operations`, and `weights` `[N]` their likelihoods.
    """

    def __init__(
        self,
        size: tuple[int, int],
        operations: list[Operation],
        pairs: np.ndarray,
        weights: list[float],
    ) -> None:
        self.size, self.operations = size, operations
        self._pairs, self._cumulative = pairs, np.cumsum(weights) / sum(weights)
        warps = [operation for operation in operations if operation.is_warp]
        steps = [Operation("Warp", warps.index(x)) if x.is_warp else x for x in operations]
        self._steps = np.array([(OPERATIONS.index(x.name), x.magnitude) for x in steps], np.float32)
        self._warps = torch.stack([warp.sources(size) for warp in warps])

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """Turn uniform numbers `[B]` into indices `[B, 2]` of operations."""
        return self._pairs[np.searchsorted(self._cumulative[:-1], uniforms, side="right")]

    def matrix(self, pair: np.ndarray) -> np.ndarray:
        """The 3×3 matrix by which a pair of operations moves points."""
        first, second = (self.operations[index].matrix(self.size) for index in pair)
        return second @ first

    def apply(self, images: Tensor, pairs: np.ndarray) -> Tensor:
        """Augment uint8 `images` `[B, 3, H, W]`, on their device."""
        steps = send(torch.from_numpy(self._steps[pairs]), images.device)
        return ops.augment(images, steps, _on_device(self._warps, images.device))

    def apply_in_place(self, images: Tensor, pairs: np.ndarray) -> None:
        """As `apply`, on the CPU, in parts that stay in its cache."""
        count = max(1, _PART_BYTES // images.shape[1:].numel())
        for start in range(0, len(images), count):
            part = images[start : start + count]
            part.copy_(self.apply(part, pairs[start : start + count]))


@lru_cache(maxsize=4)
def _on_device(warps: Tensor, device: torch.device) -> Tensor:
    """Kept outside the policy, which goes to workers."""
    return send(warps, device)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device`, without waiting for a GPU to finish its work."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device, copy=tensor.is_shared())  # A worker will use its buffer again.


def make_policy(augmentation: str, size: tuple[int, int]) -> AugmentationPolicy | None:
    """The operations that follow the crop and flip, if this augmentation has any."""
    if augmentation == "randaugment":
        names = [name for name in _ranges(size) if name != "Invert"]
        outcomes = [x for name in names for x in _signed(name, 15 / 30, size, 1 / len(names))]
        branches = [(outcomes, outcomes)]
    elif augmentation == "autoaugment":
        cifar = torchvision.transforms.AutoAugment(torchvision.transforms.AutoAugmentPolicy.CIFAR10)
        branches = [
            (_sometimes(first, size), _sometimes(second, size)) for first, second in cifar.policies
        ]
    else:
        return None
    index: dict[Operation, int] = {}
    pairs, weights = [], []
    for branch in branches:
        for (first, p), (second, q) in itertools.product(*branch):
            pairs.append([index.setdefault(operation, len(index)) for operation in (first, second)])
            weights.append(p * q)
    return AugmentationPolicy(size, list(index), np.array(pairs), weights)


def _ranges(size: tuple[int, int]) -> dict[str, tuple[float, float, bool]]:
    """Each operation's weakest and strongest magnitude, and whether it takes a random sign."""
    return {
        **dict.fromkeys(["ShearX", "ShearY"], (0, 0.3, True)),
        "TranslateX": (0, 150 / 331 * size[1], True),
        "TranslateY": (0, 150 / 331 * size[0], True),
        "Rotate": (0, 30, True),
        **dict.fromkeys(["Brightness", "Color", "Contrast", "Sharpness"], (0, 0.9, True)),
        "Posterize": (8, 4, False),
        "Solarize": (255, 0, False),
        **dict.fromkeys(["AutoContrast", "Equalize", "Invert", "Identity"], (0, 0, False)),
    }


def _signed(name: str, strength: float, size: tuple[int, int], probability: float) -> Outcomes:
    weakest, strongest, signed = _ranges(size)[name]
    magnitude = weakest + strength * (strongest - weakest)
    magnitude = round(magnitude) if name == "Posterize" else float(np.float32(magnitude))
    signs = (1, -1) if signed else (1,)
    return [(Operation(name, sign * magnitude), probability / len(signs)) for sign in signs]


def _sometimes(step: tuple[str, float, int | None], size: tuple[int, int]) -> Outcomes:
    name, probability, level = step
    return [(_IDENTITY, 1 - probability), *_signed(name, (level or 0) / 9, size, probability)]
