"""The transforms that resample an image: warps, glimpses, crops and affine views."""

import itertools
import math
from functools import partial
from typing import Any

import cv2
import kornia
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.transforms import v2

import fovtransforms as fov
from fovtransforms import functional as F
from fovtransforms.core.log_geometry import pixel_centres
from fovtransforms.functional._affine_views import view_parameters

from .subject import Subject, extent_of, in_float, opencv_gaussian, random_points


def _warp_sources(fixations: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The x and the y from which each pixel is read."""
    a, b = torch.ops.fovtransforms.warp_coefficients(max(height, width), max(height, width))
    x, y = fixations[:, 0, None, None], fixations[:, 1, None, None]
    dx = torch.arange(width, device=x.device) + 0.5 - x
    dy = torch.arange(height, device=x.device)[:, None] + 0.5 - y
    scale = (dx * dx + dy * dy).sqrt_().mul_(a).add_(b)
    return torch.addcmul(x, scale, dx), torch.addcmul(y, scale, dy)


def rwarp(images: Tensor) -> Subject:
    fixations, (height, width) = random_points(images), images.shape[2:]

    def by_grid_sample(images: Tensor) -> Tensor:
        x, y = _warp_sources(fixations, height, width)
        grid = torch.stack([x.mul_(2 / width), y.mul_(2 / height)], -1).sub_(1)
        return torch.nn.functional.grid_sample(images, grid, align_corners=False)

    def maps(fixation: Tensor) -> list[np.ndarray]:
        return [axis[0].sub_(0.5).numpy() for axis in _warp_sources(fixation, height, width)]

    def by_remap(sources: list[np.ndarray], array: np.ndarray) -> np.ndarray:
        return cv2.remap(array, sources[0], sources[1], cv2.INTER_LINEAR)

    return Subject(
        "A fixation for each image, so the peers build a grid for each.",
        fov.RWarp(),
        lambda images: F.rwarp(images, fixations),
        peers={"grid_sample": in_float(by_grid_sample)},
        opencv=lambda array: by_remap(maps(fixations[:1]), array),
        opencv_at_centre=partial(by_remap, maps(extent_of(images)[None].cpu() / 2)),
        others={"published sampling": lambda images: F.rwarp(images, fixations, "published")},
    )


def _view_side(images: Tensor) -> int:
    """64 for 224×224, and 224 for 1080p."""
    return int(np.clip(min(images.shape[2:]) * 2 // 7, 1, 224))


def _halvings(array: np.ndarray) -> None:
    """The pyramid that anti-aliasing reads. Blending its levels would cost more still."""
    for _ in range(4):
        array = cv2.pyrDown(array)


def _warp_polar(array: np.ndarray, side: int) -> np.ndarray:
    height, width = array.shape[:2]
    flags = cv2.WARP_POLAR_LOG | cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
    centre, radius = (width / 2, height / 2), math.hypot(height, width) / 2
    return cv2.warpPolar(array, (side, side), centre, radius, flags)


def log_polar(images: Tensor) -> Subject:
    fixations, side = random_points(images), _view_side(images)

    def by_opencv(array: np.ndarray) -> np.ndarray:
        _halvings(array)
        return _warp_polar(array, side)

    return Subject(
        "To 64×64, or 224×224 from 1080p. No peer anti-aliases, so OpenCV does the least that it "
        "would take: four `pyrDown`s and one `warpPolar`.",
        fov.LogPolar(side),
        lambda images: F.log_polar(images, fixations, side),
        opencv=by_opencv,
        reads_all=True,
    )


def plain_log_polar(images: Tensor) -> Subject:
    fixations, side = random_points(images), _view_side(images)
    radius = math.hypot(*images.shape[2:]) / 2
    return Subject(
        "As `warpPolar`, without anti-aliasing.",
        fov.LogPolar(side, radius=radius, fovea=1, antialias=False),
        lambda images: F.log_polar(images, fixations, side, radius, 1, antialias=False),
        opencv=partial(_warp_polar, side=side),
    )


def cortical_warp(images: Tensor) -> Subject:
    fixations, side, size = (
        random_points(images),
        _view_side(images),
        (images.size(2), images.size(3)),
    )
    transform, centres = fov.CorticalWarp(side), pixel_centres(side, side, torch.empty(0))
    offsets = transform.points_to_image(centres, torch.zeros(2), size).numpy()
    centre = np.full_like(offsets, min(size) / 2)

    def by_opencv(array: np.ndarray) -> np.ndarray:
        _halvings(array)
        return cv2.remap(array, centre + offsets, np.empty(0), cv2.INTER_LINEAR)

    return Subject(
        "To 64×64, or 224×224 from 1080p. No peer anti-aliases, so OpenCV does the least that it "
        "would take: four `pyrDown`s and one `remap` of ready offsets.",
        transform,
        lambda images: F.cortical_warp(images, fixations, side),
        opencv=by_opencv,
        reads_all=True,
    )


def glimpse_sides(shorter: int) -> tuple[int, int]:
    """The result's and the window's, for an image of that shorter side."""
    return max(shorter * 3 // 7, 1), max(shorter * 4 // 7, 1)


def glimpse(images: Tensor) -> Subject:
    (size, window), extent = glimpse_sides(min(images.shape[2:])), extent_of(images)
    sides = (0.1 * extent + 0.9 * random_points(images)).ceil()
    corners = (torch.rand_like(sides) * (extent - sides)).floor()
    boxes = torch.cat([corners, corners + sides], -1)
    regions = torch.cat([torch.arange(len(boxes)).to(boxes)[:, None], boxes], -1)
    align = partial(roi_align, boxes=regions, output_size=size, sampling_ratio=1, aligned=True)
    vertices = torch.cat([corners, corners + sides - 1], -1)[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    crop = partial(
        kornia.geometry.crop_and_resize, boxes=vertices.view(-1, 4, 2), size=(size, size)
    )
    turns = itertools.cycle(boxes.int().tolist())

    def by_opencv(array: np.ndarray) -> np.ndarray:
        x0, y0, x1, y1 = next(turns)
        return cv2.resize(array[y0:y1, x0:x1], (size, size))

    return Subject(
        "A box of any size for each image, resized to 3/7 of the shorter side: 96 of 224.",
        fov.GlimpseCrop(size, window),
        lambda images: F.glimpse(images, boxes, size),
        peers={"roi_align": in_float(align), "kornia": in_float(crop)},
        opencv=by_opencv,
        pillow=lambda picture: picture.resize((size, size), Image.Resampling.BILINEAR, next(turns)),
    )


def antialiased_glimpse(images: Tensor) -> Subject:
    shorter = min(images.shape[2:])
    size, window = _view_side(images), max(shorter * 6 // 7, 1)
    corners = (torch.rand(len(images), 2) * (shorter - window)).floor()
    boxes = torch.cat([corners, corners + window], -1).to(images.device)

    def by_torch(images: Tensor) -> Tensor:
        crops = images[..., :window, :window]
        return torch.nn.functional.interpolate(crops, size, mode="bilinear", antialias=True)

    native = images.dtype == torch.float32 or (images.dtype == torch.uint8 and images.is_cpu)
    return Subject(
        "A square of 6/7 of the shorter side, to 64×64, or 224×224 from 1080p. torch takes one box "
        "for the batch, and OpenCV's filter is a narrower one, `INTER_AREA`.",
        fov.GlimpseCrop(size, window, antialias=True),
        lambda images: F.glimpse(images, boxes, size, antialias=True),
        peers={"torch": by_torch if native else in_float(by_torch)},
        opencv=lambda x: cv2.resize(
            x[:window, :window], (size, size), interpolation=cv2.INTER_AREA
        ),
        pillow=lambda x: x.resize((size, size), Image.Resampling.BILINEAR, (0, 0, window, window)),
        reads_all=True,
    )


def _blur_and_stride(size: int, step: int) -> Tensor:
    """The matrix that takes `step * size` pixels to `size`."""
    offsets = torch.arange(step * size) - torch.arange(step // 2, step * size, step)[:, None]
    return (-2 * (offsets / step) ** 2).softmax(1) * (offsets.abs() <= 2 * step)


def cortical(images: Tensor) -> Subject:
    size = max(min(images.shape[2:]) // 6, 1)

    steps = 1, 2, 4, 6
    sides = [step * size for step in steps]
    blurs = [opencv_gaussian(2 * step, step / 2) for step in steps]
    matrices = [_blur_and_stride(size, step).to(images.device) for step in steps]

    def by_opencv(array: np.ndarray) -> np.ndarray:
        views = []
        for step, side, blur in zip(steps, sides, blurs, strict=True):
            views.append(blur(array[:side, :side])[step // 2 :: step, step // 2 :: step])
        return np.concatenate(views)

    def by_matrices(images: Tensor) -> Tensor:
        return torch.stack([m @ images[..., : m.size(1), : m.size(1)] @ m.T for m in matrices], 1)

    fixations = extent_of(images) / 2  # where no square hangs over the edge, which is less work
    return Subject(
        "Four views, the widest of the whole image.",
        fov.CorticalCrops(sides, size),
        lambda images: F.cortical_crops(images, fixations, sides, size),
        peers={"torch's matrix products": in_float(by_matrices)},
        opencv=by_opencv,
        reads_all=True,
    )


def affine(images: Tensor) -> Subject:
    height, width = images.shape[2:]
    turns = [
        cv2.getRotationMatrix2D((width / 2, height / 2), view[0], 1) for view in view_parameters()
    ]

    def by_torchvision(image: Any) -> list[Any]:
        return [
            v2.functional.affine(image, angle, list(shift), 1, list(shear))
            for angle, shift, shear in view_parameters()
        ]

    def by_opencv(array: np.ndarray) -> np.ndarray:
        views = np.empty((len(turns) * height, width, 3), array.dtype)
        for turn, view in zip(turns, views.reshape(-1, *array.shape), strict=True):
            cv2.warpAffine(array, turn, (width, height), view, cv2.INTER_NEAREST)
        return views

    return Subject(
        "Five views of each image.",
        fov.AffineViews(),
        F.affine_views,
        peers={"torchvision": lambda images: torch.stack(by_torchvision(images), 1)},
        opencv=by_opencv,
        pillow=by_torchvision,
    )
