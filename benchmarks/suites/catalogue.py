"""Each transform, set up for a batch, with whatever other libraries offer in its place."""

from functools import partial
from typing import Any

import cv2
import kornia
import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor
from torchvision.transforms import v2

import fovtransforms as fov
from fovtransforms import core
from fovtransforms import functional as F

from .foveation import foveate, mild_variable_blur, variable_blur
from .resampling import (
    affine,
    antialiased_glimpse,
    cortical,
    cortical_warp,
    glimpse,
    log_polar,
    plain_log_polar,
    rwarp,
)
from .subject import Subject, in_float, opencv_gaussian, random_points


def _uniform_blurs(images: Tensor, radius: int, sigma: float) -> dict[str, Any]:
    taps = (2 * radius + 1,) * 2
    by_kornia = partial(kornia.filters.gaussian_blur2d, kernel_size=taps, sigma=(sigma, sigma))
    return {
        "peers": {"kornia": in_float(by_kornia)} if radius < min(images.shape[2:]) else {},
        "opencv": opencv_gaussian(radius, sigma),
        "pillow": lambda picture: picture.filter(ImageFilter.GaussianBlur(sigma)),
    }


def _rblur_twin(images: Tensor, fixations: Tensor, distances: Tensor) -> Tensor:
    return core.rblur.twin(images, fixations, distances, None, 0.05, True, True)


def _rblur_error(image: Tensor) -> float:
    """Against the twin in float64, which would take minutes on all of a large image."""
    strips = [image] if max(image.shape) <= 512 else [image[..., :16, :], image[..., :16]]
    errors = []
    for strip in (strip.contiguous() for strip in strips):
        places = random_points(strip), torch.zeros(1, dtype=torch.int64, device=strip.device)
        errors.append(
            float((F.rblur(strip, *places) - _rblur_twin(strip.double(), *places)).abs().max())
        )
    return max(errors)


def rblur(images: Tensor) -> Subject:
    tables, fixations = F.acuity_tables(max(images.shape[2:])), random_points(images)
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
        peers={"kornia": in_float(jigsaw)} if images.shape[2:] == (4 * down, 4 * across) else {},
        pillow=by_pillow,
    )


def composite(images: Tensor) -> Subject:
    height, width = images.shape[2:]
    masks = torch.zeros(len(images), height, width, dtype=torch.bool, device=images.device)
    masks[:, height // 4 : -height // 4, width // 4 : -width // 4] = True
    positions = torch.stack([0.75 * random_points(images) for _ in range(4)], 1)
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


TRANSFORMS = {
    build.__name__: build
    for build in (
        rblur,
        variable_blur,
        mild_variable_blur,
        foveate,
        rwarp,
        log_polar,
        plain_log_polar,
        cortical_warp,
        glimpse,
        antialiased_glimpse,
        cortical,
        shuffle,
        composite,
        noise,
        blur,
        grey,
        affine,
    )
}
