"""R-Warp, glimpses, shuffling and composites, each beside its peers and a copy."""

import argparse

import kornia
import torch
from timing import Rivals, compare, parse_options, with_backward
from torch import Tensor
from torchvision.ops import roi_align

from fovtransforms import ForegroundComposite, PatchShuffle
from fovtransforms import functional as F


def warp_by_grid_sample(images: Tensor, fixations: Tensor) -> Tensor:
    height, width = images.shape[-2:]
    a, b = torch.ops.fovtransforms.warp_coefficients(max(height, width), max(height, width))
    x, y = fixations[:, 0, None, None], fixations[:, 1, None, None]
    dx = torch.arange(width, device=images.device) + 0.5 - x
    dy = torch.arange(height, device=images.device)[:, None] + 0.5 - y
    scale = (dx * dx + dy * dy).sqrt_().mul_(a).add_(b)
    grid_x = torch.addcmul(x * (2 / width) - 1, scale, dx * (2 / width))
    grid_y = torch.addcmul(y * (2 / height) - 1, scale, dy * (2 / height))
    grid = torch.stack([grid_x, grid_y], -1)
    return torch.nn.functional.grid_sample(images, grid, align_corners=False)


def time_warps(images: Tensor, levels: Tensor, options: argparse.Namespace) -> None:
    height, width = options.size
    fixations = torch.rand_like(images[:, :2, 0, 0]) * images.new_tensor([width, height])
    ours, peer = F.rwarp(images, fixations), warp_by_grid_sample(images, fixations)
    torch.testing.assert_close(ours, peer, atol=2e-6 * max(height, width), rtol=0)
    rivals: Rivals = {
        "`F.rwarp`": lambda: F.rwarp(images, fixations),
        "published sampling": lambda: F.rwarp(images, fixations, "published"),
        "uint8, channels last": lambda: F.rwarp(levels, fixations),
        "with backward": with_backward(lambda x: F.rwarp(x, fixations), images),
        "`grid_sample`, building its grids": lambda: warp_by_grid_sample(images, fixations),
        "`grid_sample`, with backward": with_backward(
            lambda x: warp_by_grid_sample(x, fixations), images
        ),
        "a copy": images.clone,
    }
    compare("R-Warp", rivals, len(images), options)


def time_glimpses(images: Tensor, levels: Tensor, options: argparse.Namespace) -> None:
    """Four boxes an image, from a tenth of its side to all of it."""
    index = torch.arange(len(images), device=images.device).repeat_interleave(4)
    extent = images.new_tensor(options.size[::-1])
    sides = ((0.1 + 0.9 * torch.rand(len(index), 2, device=images.device)) * extent).ceil()
    corners = (torch.rand_like(sides) * (extent - sides)).floor()
    boxes = torch.cat([corners, corners + sides], -1)
    regions = torch.cat([index[:, None], boxes], -1)
    vertices = torch.cat([corners, corners + sides - 1], -1)[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    copies, output = images[index], F.glimpse(images, boxes, 96, index)

    def align(images: Tensor) -> Tensor:
        return roi_align(images, regions, 96, sampling_ratio=1, aligned=True)

    rivals: Rivals = {
        "`F.glimpse`": lambda: F.glimpse(images, boxes, 96, index),
        "uint8, channels last": lambda: F.glimpse(levels, boxes, 96, index),
        "with backward": with_backward(lambda x: F.glimpse(x, boxes, 96, index), images),
        "`roi_align`, one sample a pixel": lambda: align(images),
        "`roi_align`, with backward": with_backward(align, images),
        "kornia's `crop_and_resize`": lambda: kornia.geometry.crop_and_resize(
            copies, vertices.view(-1, 4, 2), (96, 96)
        ),
        "a copy of the output": output.clone,
    }
    compare("96×96 glimpses", rivals, len(index), options)


def time_patches(images: Tensor, levels: Tensor, options: argparse.Namespace) -> None:
    shuffle, composite = PatchShuffle(4), ForegroundComposite(images).to(images.device)
    height, width = options.size
    masks = torch.zeros_like(images[:, 0], dtype=torch.bool)
    masks[:, height // 4 : -height // 4, width // 4 : -width // 4] = True
    rivals: Rivals = {
        "`PatchShuffle(4)`": lambda: shuffle(images),
        "uint8, channels last": lambda: shuffle(levels),
        "`ForegroundComposite`, given masks": lambda: composite.at(images, masks),
        "a copy": images.clone,
    }
    if height % 4 == width % 4 == 0:
        jigsaw = kornia.augmentation.RandomJigsaw((4, 4), p=1.0)
        rivals["kornia's `RandomJigsaw`"] = lambda: jigsaw(images)
    compare("Patches", rivals, len(images), options)


if __name__ == "__main__":
    options = parse_options(__doc__)
    images = torch.rand(options.batch_size, 3, *options.size, device=options.device)
    levels = (images * 255).byte().contiguous(memory_format=torch.channels_last)
    for benchmark in (time_warps, time_glimpses, time_patches):
        benchmark(images, levels, options)
