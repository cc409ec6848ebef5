"""Every transform, and one way to call each."""

import torch
from torchvision import tv_tensors

import fovtransforms as fov

FACTORIES = {
    "RBlur": fov.RBlur,
    "RBlur, fixed": lambda: fov.RBlur((5, 9.5), 1, noise_seed=3, visual_field=40, quantize=False),
    "Foveate": fov.Foveate,
    "Foveate, literal": lambda: fov.Foveate(
        (5, 9.5), acuity="watson", strength=8, field_of_view=70, scotoma=9
    ),
    "RWarp": fov.RWarp,
    "RWarp, published": lambda: fov.RWarp("center", "published"),
    "GlimpseCrop": lambda: fov.GlimpseCrop((10, 12), window=15),
    "GlimpseCrop, antialiased": lambda: fov.GlimpseCrop((8, 9), window=21, antialias=True),
    "LogPolar": lambda: fov.LogPolar((12, 10)),
    "CorticalWarp": lambda: fov.CorticalWarp((11, 14), radius=15, fovea=4),
    "CorticalCrops": lambda: fov.CorticalCrops([6, 12, 18], 6),
    "PatchShuffle": lambda: fov.PatchShuffle((2, 3)),
    "ForegroundComposite": lambda: fov.ForegroundComposite(torch.rand(4, 3, 9, 9)),
    "GaussianNoise": fov.GaussianNoise,
    "UniformBlur": lambda: fov.UniformBlur(1.5),
    "Grey": fov.Grey,
    "AffineViews": fov.AffineViews,
}
PHOTOMETRIC = [
    "RBlur",
    "RBlur, fixed",
    "Foveate",
    "Foveate, literal",
    "GaussianNoise",
    "UniformBlur",
    "Grey",
]
VIEWS = {"CorticalCrops": 3, "AffineViews": 5}


def photographs(*batch, channels=3, size=(26, 32), device="cpu"):
    """A bright block on a dark ground, which GrabCut can tell apart, and a little noise."""
    images = 0.2 * torch.rand(*batch, channels, *size)
    images[..., size[0] // 4 : -size[0] // 4, size[1] // 4 : -size[1] // 4] += 0.7
    return images.to(device)


def tensor_arguments(transform, images):
    """What the scripted transform takes."""
    needs_masks = isinstance(transform, fov.ForegroundComposite)
    return (images, images[..., 0, :, :] > 0.5) if needs_masks else (images,)


class OnTensors(torch.nn.Module):
    """The eager counterpart of a scripted transform."""

    def __init__(self, transform):
        super().__init__()
        self.transform = transform

    def forward(self, images):
        arguments = tensor_arguments(self.transform, images)
        return self.transform.at(*arguments) if arguments[1:] else self.transform(images)


def seeded(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


def boxes(rows, size, box_format="XYXY"):
    return tv_tensors.BoundingBoxes(rows, format=box_format, canvas_size=size)
