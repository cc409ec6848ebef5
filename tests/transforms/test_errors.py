"""Bad input gets an error that names the argument and what was received."""

import math

import numpy as np
import PIL.Image
import pytest
import torch
from support.catalogue import FACTORIES
from torchvision import tv_tensors

import fovtransforms as fov
from fovtransforms import functional as F

IMAGES, POINT = torch.zeros(2, 3, 16, 20), (3, 4)
MASKS, PLACES = torch.ones(2, 16, 20), torch.zeros(4, 2)
TWO_POINTS = tv_tensors.KeyPoints(torch.zeros(2, 2), canvas_size=(16, 20))
XYWH = tv_tensors.BoundingBoxes([[1, 1, 4, 4]], format="XYWH", canvas_size=(16, 20))

CASES = {
    r"fixations of shape \[2, 1, 2\] is ambiguous": lambda: fov.RBlur().at(
        IMAGES, torch.ones(2, 1, 2)
    ),
    r"plain tensor of shape \[2, 16, 20\], which would not move": lambda: fov.RWarp()(
        IMAGES, MASKS
    ),
    r"fixations must have shape \[..., 2\], got \[2, 3\]": lambda: F.rblur(
        IMAGES, torch.zeros(2, 3)
    ),
    r"fixations of shape \[3, 2\] must broadcast .* \[2, 3, 16, 20\]": lambda: F.rwarp(
        IMAGES, torch.zeros(3, 2)
    ),
    "fixations must be a tensor or numbers, got 'center'": lambda: F.rblur(IMAGES, "center"),
    "viewing_distance must not be negative, got -1": lambda: F.rblur(IMAGES, POINT, -1),
    "viewing_distance must hold integers, got torch.float32": lambda: F.rblur(IMAGES, POINT, 0.5),
    "viewing_distance must be .* got 1.5": lambda: fov.RBlur(viewing_distance=1.5),
    "noise_std must be finite and not negative, got -0.1": lambda: fov.RBlur(noise_std=-0.1),
    "std must be finite and not negative, got nan": lambda: F.add_noise(IMAGES, math.nan, 0),
    "noise_seed must be .* got 0.5": lambda: fov.RBlur(noise_seed=0.5),
    r"noise_pattern must have shape \[3, 16, 20\], got \[2, 3": lambda: fov.RBlur(
        noise_pattern=IMAGES
    )(IMAGES),
    "beta must be from 0 to 1, got 5": lambda: fov.RBlur(beta=5),
    "beta must be from 0 to 1, got nan": lambda: F.rblur(IMAGES, POINT, beta=math.nan),
    "visual_field must be from 1 to 32768, got 0": lambda: fov.RBlur(visual_field=0),
    "at most 32768 pixels a side, got 1 by 40000": lambda: F.rblur(torch.zeros(1, 1, 40000), POINT),
    "fixation must be .* got 'centre'": lambda: fov.RBlur("centre"),
    r"fixation must be .* got \(1, nan\)": lambda: fov.RWarp((1, math.nan)),
    "needs one KeyPoints in the sample, got 0": lambda: fov.RBlur("keypoints")(IMAGES, 1),
    r"needs one point, .* got \[2, 2\]": lambda: fov.RBlur("keypoints")(IMAGES[0], TWO_POINTS),
    "images must be a tensor or a PIL image, got ndarray": lambda: F.rblur(
        np.zeros((3, 9, 9)), POINT
    ),
    "images must be a tensor or a PIL image, got Mask": lambda: F.rblur(
        tv_tensors.Mask(IMAGES), POINT
    ),
    r"images must have shape .* got \[2\]": lambda: fov.RBlur()(torch.zeros(2), IMAGES),
    "the sample must hold an image": lambda: fov.RBlur()("cat.jpg"),
    "must match in size": lambda: fov.RBlur()(
        tv_tensors.Image(IMAGES), tv_tensors.Image(IMAGES.mT)
    ),
    "mode P, which may be a mask": lambda: fov.RWarp()(
        PIL.Image.new("RGB", (9, 9)), PIL.Image.new("P", (9, 9))
    ),
    "sampling must be .* got cubic": lambda: fov.RWarp(sampling="cubic"),
    "at least 6 pixels long.* got 5x4": lambda: F.rwarp(torch.zeros(3, 5, 4), POINT),
    r"boxes must have shape \[..., 4\], got \[2\]": lambda: F.glimpse(IMAGES, POINT, 4),
    "boxes must be in the format XYXY, got XYWH": lambda: F.glimpse(IMAGES, XYWH, 4),
    r"index must have shape \[3\].* got \[1\]": lambda: F.glimpse(IMAGES, torch.ones(3, 4), 4, [0]),
    r"size must be a positive int.* got \[0, 0\]": lambda: fov.GlimpseCrop(0),
    "window must be an int.* got 2.5": lambda: fov.GlimpseCrop(4, 2.5),
    r"multiples of size 8, got \[8, 12\]": lambda: fov.CorticalCrops([8, 12], 8),
    "grid must be at most the images' 16x20, got 17x17": lambda: fov.PatchShuffle(17)(IMAGES),
    r"permutation must have shape \[..., 4\], got \[3\]": lambda: F.shuffle_patches(
        IMAGES, 2, [0, 1, 2]
    ),
    r"masks must have shape \[..., 16, 20\], got \[2, 20, 16\]": lambda: F.composite(
        IMAGES, MASKS.mT, IMAGES, PLACES
    ),
    r"masks of shape \[2, 1, 16, 20\] is ambiguous": lambda: F.composite(
        IMAGES, MASKS[:, None], IMAGES, PLACES
    ),
    r"positions must have shape \[..., 9, 2\], got \[4, 2\]": lambda: F.composite(
        IMAGES, MASKS, IMAGES, PLACES, 3
    ),
    r"backgrounds must have shape \[..., 3, 16, 20\]": lambda: F.composite(
        IMAGES, MASKS, IMAGES[:, :1], PLACES
    ),
    "parts must be from 1 to 16, got 0": lambda: fov.ForegroundComposite(IMAGES, 0),
    "backgrounds must hold at least one image": lambda: fov.ForegroundComposite([]),
    "over 22 pixels a side for sigma 10.5, got 16x20": lambda: fov.UniformBlur()(IMAGES),
}


@pytest.mark.parametrize("message", CASES)
def test_message(message):
    with pytest.raises((TypeError, ValueError), match=message):
        CASES[message]()


@pytest.mark.parametrize("name", FACTORIES)
def test_channels_last_by_mistake_and_wide_integers(name):
    with pytest.raises(
        ValueError, match=r"images .* got \[2, 16, 20, 3\]; if the channels come last"
    ):
        FACTORIES[name]()(torch.zeros(2, 16, 20, 3))
    with pytest.raises(TypeError, match=r"images must be float or uint8, got torch\.int64"):
        FACTORIES[name]()(IMAGES.long())


def test_running_out_of_memory_says_so(device):
    pixel = torch.zeros(1, 1, 1, device=device)
    with pytest.raises(RuntimeError, match=f"{device.upper()} out of memory"):
        F.rblur(pixel.expand(2**20, 3, 2**15, 2**15), POINT)


def test_scripted_code_gives_the_same_messages():
    with pytest.raises(torch.jit.Error, match=r"fixations must have shape \[..., 2\], got \[3\]"):
        torch.jit.script(F.rblur)(IMAGES, torch.zeros(3))
    with pytest.raises(torch.jit.Error, match="GrabCut does not run in TorchScript"):
        torch.jit.script(fov.ForegroundComposite(IMAGES))(IMAGES)
