"""Each transform, set up for a batch, with whatever other libraries offer in its place."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cv2
import kornia
import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.transforms import v2

import fovtransforms as fov
from fovtransforms import core
from fovtransforms import functional as F
from fovtransforms.transforms._controls import AFFINE_VIEWS

OnBatch = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Subject:
    """One transform.

    Attributes:
        masks: What `transform.at` takes after the images, if it needs anything.
        peers: Differentiable, on a batch of any dtype.
        opencv, pillow: Peers on one `[H, W, 3]` array, and on one picture.
        others: More ways to call ours, which are timed in the base case alone.
        error: The most by which the functional misses its definition at this size.
    """

    detail: str
    transform: Any
    functional: OnBatch | None = None
    masks: Tensor | None = None
    peers: dict[str, OnBatch] = field(default_factory=dict)
    opencv: Callable[[np.ndarray], Any] | None = None
    pillow: Callable[[Image.Image], object] | None = None
    others: dict[str, OnBatch] = field(default_factory=dict)
    error: Callable[[], float] | None = None


def _in_float(peer: OnBatch) -> OnBatch:
    """Let a peer that needs float32 take other images, as its users would."""

    def converting(images: Tensor) -> Tensor:
        result = peer(images.float())
        return (result.round_() if images.dtype == torch.uint8 else result).to(images.dtype)

    return converting


def _extent(images: Tensor) -> Tensor:
    return torch.tensor(images.shape[:-3:-1], dtype=torch.float32, device=images.device)


def _points(images: Tensor) -> Tensor:
    """A random point of each image."""
    return torch.rand(len(images), 2, device=images.device) * _extent(images)


def _uniform_blurs(images: Tensor, radius: int, sigma: float) -> dict[str, Any]:
    taps = (2 * radius + 1,) * 2
    by_kornia = partial(kornia.filters.gaussian_blur2d, kernel_size=taps, sigma=(sigma, sigma))
    return {
        "peers": {"kornia": _in_float(by_kornia)} if radius < min(images.shape[2:]) else {},
        "opencv": lambda array: cv2.GaussianBlur(array, taps, sigma),
        "pillow": lambda picture: picture.filter(ImageFilter.GaussianBlur(sigma)),
    }


def _rblur_twin(images: Tensor, fixations: Tensor, distances: Tensor) -> Tensor:
    return core.rblur.twin(images, fixations, distances, None, 0.05, True, True)


def _rblur_error(image: Tensor) -> float:
    """Against the twin in float64, which would take minutes on all of a large image."""
    strips = [image] if max(image.shape) <= 512 else [image[..., :16, :], image[..., :16]]
    errors = []
    for strip in (strip.contiguous() for strip in strips):
        places = _points(strip), torch.zeros(1, dtype=torch.int64, device=strip.device)
        errors.append(
            float((F.rblur(strip, *places) - _rblur_twin(strip.double(), *places)).abs().max())
        )
    return max(errors)


def rblur(images: Tensor) -> Subject:
    tables, fixations = F.acuity_tables(max(images.shape[2:])), _points(images)
    distances = torch.randint(5, [len(images)], device=images.device)
    return Subject(
        "A fixation for each image; all but the functional add noise. No library has R-Blur, so "
        "the peers apply one uniform Gaussian of its radius, which Pillow approximates by boxes.",
        fov.RBlur(),
        lambda images: F.rblur(images, fixations, distances),
        others={"the plain-PyTorch twin": lambda images: _rblur_twin(images, fixations, distances)},
        error=lambda: _rblur_error(images[:1].float()),
        **_uniform_blurs(images, tables.radius, float(tables.colour[-1, 2])),
    )


def _warp_sources(fixations: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The x and the y from which each pixel is read."""
    a, b = torch.ops.fovtransforms.warp_coefficients(max(height, width), max(height, width))
    x, y = fixations[:, 0, None, None], fixations[:, 1, None, None]
    dx = torch.arange(width, device=x.device) + 0.5 - x
    dy = torch.arange(height, device=x.device)[:, None] + 0.5 - y
    scale = (dx * dx + dy * dy).sqrt_().mul_(a).add_(b)
    return torch.addcmul(x, scale, dx), torch.addcmul(y, scale, dy)


def rwarp(images: Tensor) -> Subject:
    fixations, (height, width) = _points(images), images.shape[2:]

    def by_grid_sample(images: Tensor) -> Tensor:
        x, y = _warp_sources(fixations, height, width)
        grid = torch.stack([x.mul_(2 / width), y.mul_(2 / height)], -1).sub_(1)
        return torch.nn.functional.grid_sample(images, grid, align_corners=False)

    def by_remap(array: np.ndarray) -> np.ndarray:
        x, y = (axis[0].sub_(0.5).numpy() for axis in _warp_sources(fixations[:1], height, width))
        return cv2.remap(array, x, y, cv2.INTER_LINEAR)

    return Subject(
        "A fixation for each image, so the peers build a grid for each.",
        fov.RWarp(),
        lambda images: F.rwarp(images, fixations),
        peers={"grid_sample": _in_float(by_grid_sample)},
        opencv=by_remap,
        others={"published sampling": lambda images: F.rwarp(images, fixations, "published")},
    )


def glimpse(images: Tensor) -> Subject:
    shorter, extent = min(images.shape[2:]), _extent(images)
    size, window = max(shorter * 3 // 7, 1), max(shorter * 4 // 7, 1)
    sides = (0.1 * extent + 0.9 * _points(images)).ceil()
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
        peers={"roi_align": _in_float(align), "kornia": _in_float(crop)},
        opencv=by_opencv,
        pillow=lambda picture: picture.resize((size, size), Image.Resampling.BILINEAR, next(turns)),
    )


def cortical(images: Tensor) -> Subject:
    size = max(min(images.shape[2:]) // 6, 1)

    def by_opencv(array: np.ndarray) -> np.ndarray:
        views = []
        for step in (1, 2, 4, 6):
            square, taps = array[: step * size, : step * size], (4 * step + 1,) * 2
            views.append(
                cv2.GaussianBlur(square, taps, step / 2)[step // 2 :: step, step // 2 :: step]
            )
        return np.concatenate(views)

    transform = fov.CorticalCrops([size, 2 * size, 4 * size, 6 * size], size)
    return Subject("Four views, the widest of the whole image.", transform, opencv=by_opencv)


def shuffle(images: Tensor) -> Subject:
    orders = torch.rand(len(images), 16, device=images.device).argsort()
    jigsaw = kornia.augmentation.RandomJigsaw((4, 4), p=1.0)
    down, across = (side // 4 for side in images.shape[2:])
    corners = [(x * across, y * down) for y in range(4) for x in range(4)]

    def by_pillow(picture: Image.Image) -> Image.Image:
        result = picture.copy()
        for (x, y), target in zip(corners, reversed(corners), strict=True):
            result.paste(picture.crop((x, y, x + across, y + down)), target)
        return result

    return Subject(
        "A 4×4 grid.",
        fov.PatchShuffle(4),
        lambda images: F.shuffle_patches(images, 4, orders),
        peers={"kornia": _in_float(jigsaw)} if images.shape[2:] == (4 * down, 4 * across) else {},
        pillow=by_pillow,
    )


def composite(images: Tensor) -> Subject:
    height, width = images.shape[2:]
    masks = torch.zeros(len(images), height, width, dtype=torch.bool, device=images.device)
    masks[:, height // 4 : -height // 4, width // 4 : -width // 4] = True
    positions = torch.stack([0.75 * _points(images) for _ in range(4)], 1)
    backgrounds = images.flip(0)
    return Subject(
        "Given masks, of a quarter of the image.",
        fov.ForegroundComposite(backgrounds),
        lambda images: F.composite(images, masks, backgrounds, positions),
        masks,
    )


def noise(images: Tensor) -> Subject:
    seeds = torch.arange(len(images), device=images.device)

    def by_opencv(array: np.ndarray) -> np.ndarray:
        draws = np.empty(array.shape, np.int16 if array.dtype == np.uint8 else array.dtype)
        cv2.randn(draws.reshape(-1, 1), 0, 32 if array.dtype == np.uint8 else 0.125)  # type: ignore
        return cv2.add(array, draws, dtype=cv2.CV_8U if array.dtype == np.uint8 else -1)

    return Subject(
        "Gaussian noise.",
        fov.GaussianNoise(),
        lambda images: F.add_noise(images, 0.125, seeds),
        peers={"torchvision": v2.GaussianNoise(sigma=0.125, clip=images.dtype == torch.uint8)},
        opencv=by_opencv,
    )


def blur(images: Tensor) -> Subject:
    sigma = min(10.5, min(images.shape[2:]) / 4)
    peers = _uniform_blurs(images, 2 * int(sigma + 1), sigma)
    return Subject("One Gaussian, of up to 45 taps.", fov.UniformBlur(sigma), **peers)


def grey(images: Tensor) -> Subject:
    return Subject(
        "Three grey channels.",
        fov.Grey(),
        # torchvision returns one channel three times, as a view.
        peers={"torchvision": lambda x: v2.functional.rgb_to_grayscale(x, 3).contiguous()},
        opencv=lambda x: cv2.cvtColor(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB),
        pillow=lambda picture: picture.convert("L").convert("RGB"),
    )


def affine(images: Tensor) -> Subject:
    height, width = images.shape[2:]
    turns = [cv2.getRotationMatrix2D((width / 2, height / 2), view[0], 1) for view in AFFINE_VIEWS]

    def by_torchvision(image: Any) -> list[Any]:
        return [
            v2.functional.affine(image, angle, list(shift), 1, list(shear))
            for angle, shift, shear in AFFINE_VIEWS
        ]

    def by_opencv(array: np.ndarray) -> np.ndarray:
        warp = partial(cv2.warpAffine, array, dsize=(width, height), flags=cv2.INTER_NEAREST)
        return np.concatenate([warp(turn) for turn in turns])

    return Subject(
        "Five views of each image.",
        fov.AffineViews(),
        peers={"torchvision": lambda images: torch.stack(by_torchvision(images), 1)},
        opencv=by_opencv,
        pillow=by_torchvision,
    )


TRANSFORMS = {
    build.__name__: build
    for build in (rblur, rwarp, glimpse, cortical, shuffle, composite, noise, blur, grey, affine)
}
