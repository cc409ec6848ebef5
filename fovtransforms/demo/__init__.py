"""The picture that `fovtransforms demo` draws.

astronaut.jpg is NASA's portrait of Eileen Collins, in the public domain. shuttle_mask.png is
GrabCut's outline of the model shuttle in it.
"""

from pathlib import Path

import numpy as np
import PIL.Image
import torch
from torchvision.tv_tensors import Mask

from .. import CorticalCrops, ForegroundComposite, GlimpseCrop, PatchShuffle, RBlur, RWarp
from ..io.images import read_image
from .sheet import Panel, lay_out

SIDE = 224
FACE, PATCH, SHUTTLE, HELMET = (98.0, 52.0), (72.0, 152.0), (180.0, 70.0), (160.0, 186.0)


def photograph() -> PIL.Image.Image:
    return read_image(Path(__file__).with_name("astronaut.jpg"))


def fixation_panels(image: PIL.Image.Image) -> list[Panel]:
    points = FACE, PATCH, SHUTTLE, HELMET
    views = (RBlur(point, 2, noise_std=0)(image) for point in points)
    captions = (f"RBlur, fixation ({x:.0f}, {y:.0f})" for x, y in points)
    return [Panel(image, "Input"), *map(Panel, views, captions, points)]


def distance_panels(image: PIL.Image.Image) -> list[Panel]:
    return [
        Panel(
            RBlur(FACE, distance, noise_std=0)(image), f"RBlur, viewing distance {distance}", FACE
        )
        for distance in range(5)
    ]


def other_panels(image: PIL.Image.Image) -> list[Panel]:
    views = CorticalCrops([56, 112, 168, 224], 56, FACE)(image)
    cortical = PIL.Image.new("RGB", (SIDE, SIDE))
    for number, view in enumerate(views):
        enlarged = view.resize((SIDE // 2, SIDE // 2), PIL.Image.Resampling.NEAREST)
        cortical.paste(enlarged, (number % 2 * SIDE // 2, number // 2 * SIDE // 2))
    mask = np.array(read_image(Path(__file__).with_name("shuttle_mask.png")))
    sky = torch.tensor([[0.2, 0.85], [0.45, 0.92], [0.8, 1.0]])[..., None]
    return [
        Panel(RWarp(FACE)(image), "RWarp", FACE),
        Panel(GlimpseCrop(SIDE, 96, FACE)(image), "GlimpseCrop"),
        Panel(cortical, "CorticalCrops"),
        Panel(PatchShuffle(4)(image), "PatchShuffle"),
        Panel(ForegroundComposite(sky)(image, Mask(mask))[0], "ForegroundComposite"),
    ]


def draw() -> PIL.Image.Image:
    """Fixations, viewing distances and the other transforms. The same picture on every call."""
    image = photograph()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        rows = [panels(image) for panels in (fixation_panels, distance_panels, other_panels)]
    return lay_out(rows, SIDE)
