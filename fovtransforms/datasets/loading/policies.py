"""The paper's augmentation policies, with one draw per image.

Each policy applies two operations. It is written out as a table of all the pairs that it can pick
and their probabilities, so that one uniform number decides an image's fate, and the images that
share an operation go through it together.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torchvision.transforms
from torch import Tensor

from .operations import Operation

AUGMENTATIONS = ("randaugment", "autoaugment", "crop-flip", "resized-crop", "none")
_IDENTITY = Operation("Identity")
_CPU_CHUNK_BYTES = 2**17  # so that a chunk's float copies stay in the cache

Outcomes = list[tuple[Operation, float]]


@dataclass(frozen=True, eq=False)
class AugmentationPolicy:
    """A distribution over pairs of operations, for images of one size."""

    operations: list[Operation]
    pairs: np.ndarray  # [N, 2], indices into `operations`
    cumulative: np.ndarray  # [N]

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """Turn uniform numbers `[B]` into indices `[B, 2]` of operations."""
        return self.pairs[np.searchsorted(self.cumulative[:-1], uniforms, side="right")]

    def matrix(self, pair: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """The 3×3 matrix by which a pair of operations moves points."""
        first, second = (self.operations[index].matrix(size) for index in pair)
        return second @ first

    def apply_(self, images: Tensor, pairs: np.ndarray) -> None:
        """Augment contiguous uint8 `images` `[B, 3, S, S]` in place, on their device."""
        for column in pairs.T:
            for operation, rows in self._groups(column, images):
                if images.is_cpu:  # NumPy copies whole images, where torch copies bytes.
                    array, index = images.numpy(), rows.numpy()
                    array[index] = operation(torch.from_numpy(array[index])).numpy()
                else:
                    images.index_copy_(0, rows, operation(images.index_select(0, rows)))

    def _groups(self, column: np.ndarray, images: Tensor) -> Iterator[tuple[Operation, Tensor]]:
        order = torch.from_numpy(np.argsort(column, kind="stable"))
        counts = np.bincount(column, minlength=len(self.operations)).tolist()
        chunk = (
            max(1, _CPU_CHUNK_BYTES // images.shape[1:].numel()) if images.is_cpu else len(images)
        )
        groups = send(order, images.device).split(counts)
        for operation, rows in zip(self.operations, groups, strict=True):
            if len(rows) and operation != _IDENTITY:
                yield from ((operation, part) for part in rows.split(chunk))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device`, without waiting for a GPU to finish its work."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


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
    return AugmentationPolicy(list(index), np.array(pairs), np.cumsum(weights) / sum(weights))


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
