"""The `add_noise` operator."""

import math
from typing import Any

import torch
from torch import Tensor

from .images import as_output, broadcast_shape, count_colours, new_images, to_float
from .library import register

_WORD = 0xFFFFFFFF
_ROTATIONS = ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20))


def threefry(counter: list[Tensor], key: list[Tensor]) -> list[Tensor]:
    """Threefry-4x32-13 (Salmon et al. 2011), on four 32-bit words held in int64 tensors."""
    keys = [*key, key[0] ^ key[1] ^ key[2] ^ key[3] ^ 0x1BD11BDA]
    words = counter
    for step in range(13):
        if step % 4 == 0:
            turn = step // 4
            words = [
                (word + keys[(turn + i) % 5] + (turn if i == 3 else 0)) & _WORD
                for i, word in enumerate(words)
            ]
        pairs = ((0, 3), (2, 1)) if step % 2 else ((0, 1), (2, 3))
        for (a, b), bits in zip(pairs, _ROTATIONS[step % 8], strict=True):
            words[a] = (words[a] + words[b]) & _WORD
            words[b] = ((words[b] << bits | words[b] >> (32 - bits)) & _WORD) ^ words[a]
    return words


def _box_muller(radius_word: Tensor, angle_word: Tensor) -> list[Tensor]:
    uniform = ((radius_word >> 1).float() + 0.5) / 2**31
    radius = (-2 * uniform.log()).sqrt() * (1 - 2 * (radius_word & 1))
    angle = angle_word.int() * (math.pi / 2**32)
    return [radius * angle.cos(), radius * angle.sin()]


def twin(images: Tensor, std: float, seeds: Tensor) -> Tensor:
    """Each pixel's (x, y) is a counter, and its image's seed the key."""
    height, width = images.shape[-2:]
    x = torch.arange(width, device=images.device)
    y = torch.arange(height, device=images.device)[:, None]
    seeds, zero = seeds[..., None, None], seeds.new_zeros(())
    words = threefry([x, y, zero, zero], [seeds & _WORD, seeds >> 32 & _WORD, zero, zero])
    normals = (_box_muller(*words[:2]) + _box_muller(*words[2:]))[: count_colours(images)]
    alpha = [torch.zeros_like(normals[0])] * (images.shape[-3] - len(normals))
    return as_output(to_float(images) + std * torch.stack(normals + alpha, -3), images)


def _fake(images: Tensor, std: float, seeds: Tensor) -> Tensor:
    return new_images(images, broadcast_shape(images, seeds.shape))


def _backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, None, None]:
    return gradients, None, None  # autograd sums over what was broadcast


register("add_noise", twin=twin, fake=_fake, backward=_backward, own_dims=(3, 0))
