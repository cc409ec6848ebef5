"""Small models, and data in SALICON's layout."""

import numpy as np
import torch
from PIL import Image
from scipy.io import savemat

from fovtransforms.models import Classifier, ClassifierConfig, GazeModel


def small_classifier(front_end="rblur", size=64, backbone="xresnet-18-0.125", **changes):
    config = ClassifierConfig(("a", "b", "c"), backbone, size, front_end, 0.06, **changes)
    model = Classifier(config)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # or each block would be its skip path
            torch.nn.init.uniform_(module.weight, 0.5, 1)
    return model.eval()


def small_gaze(classifier):
    """A model whose every parameter matters."""
    model = GazeModel.on(classifier).eval()
    with torch.no_grad():
        for parameter in model.readout.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
        model.readout.sigma.fill_(1.4)
        model.readout.centre_bias.add_(0.1 * torch.randn_like(model.readout.centre_bias))
    return model


def planted(generator, height, width):
    """A dim image with a red square, and the square's centre (x, y), which is a pixel's corner."""
    half, margin = height // 12, (width - height) // 2
    pixels = generator.integers(40, 90, (height, width, 3), dtype=np.uint8)
    x, y = generator.integers(half, height - half, 2) + np.array([margin, 0])
    pixels[y - half : y + half, x - half : x + half] = 255, 30, 30
    return pixels, np.array([x, y])


def write_image(root, part, name, pixels, subjects):
    """`subjects` holds each one's mouse samples: (x, y), counted from 1."""
    for kind in ("images", "fixations"):
        (root / kind / part).mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(root / "images" / part / f"{name}.jpg", quality=95)
    gaze = np.zeros((len(subjects), 1), [(f, "O") for f in ("location", "timestamp", "fixations")])
    for row, samples in zip(gaze, subjects, strict=True):
        samples = np.array(samples, dtype=np.uint16)
        row[0] = samples, np.arange(len(samples))[:, None], samples[:1]
    savemat(root / "fixations" / part / f"{name}.mat", {"gaze": gaze})


def write_salicon(root, train, val, height=48, width=64):
    """People look at the planted square."""
    generator = np.random.default_rng(0)
    for part, count in (("train", train), ("val", val)):
        for index in range(count):
            pixels, target = planted(generator, height, width)
            spread = height // 12
            subjects = [
                target + generator.integers(1 - spread, spread + 1, (n, 2)) for n in (9, 14)
            ]
            write_image(root, part, f"COCO_{part}2014_{index:012}", pixels, subjects)
    return root
