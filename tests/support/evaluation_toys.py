"""A small data set, and models whose behaviour on it is known."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from fovtransforms.evaluation import evaluate
from fovtransforms.models import Classifier, ClassifierConfig

CLASSES = ("blue", "green", "red")
SIDE = 32


def write_images(root, per_class=8):
    """Noisy grey images, each with a tint of its class's colour, from none to strong."""
    generator = np.random.default_rng(0)
    for label, name in enumerate(CLASSES):
        (root / name).mkdir(parents=True)
        for index in range(per_class):
            pixels = generator.normal(120, 12, (SIDE, SIDE, 3))
            pixels[..., 2 - label] += 4 * index - 2
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{index}.png")
    return root


class Colours(nn.Module):
    """Names the channel with the highest mean. Half its lead over the next is its L∞ radius."""

    size, classes = SIDE, CLASSES

    def __init__(self, scale=30.0, front_end=None):
        super().__init__()
        self.scale, self.front_end = scale, front_end or nn.Identity()

    def forward(self, images):
        return self.scale * self.front_end(images).mean((2, 3)).flip(1)


class Rounding(nn.Module):
    def forward(self, images):
        return (255 * images).round() / 255


def classifier(front_end="rblur", backbone="wideresnet-10-0.25", **fields):
    """Untrained, but with its statistics settled so that its answers vary."""
    model = Classifier(ClassifierConfig(CLASSES, backbone, SIDE, front_end, **fields))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model(0.47 + 0.05 * torch.randn(16, 3, SIDE, SIDE) + 0.03 * torch.randn(16, 3, 1, 1))
    return model.eval()


def run(model, data, protocol, output, **options):
    defaults = {"workers": 0, "progress": False, "device": "cpu"}
    return evaluate(model, data, protocol, output, **defaults | options)


def columns(result):
    """Every record of a result, as plain data that == can compare."""
    passes = {None: result.records} | result.attacked
    return {eps: {name: v.tolist() for name, v in rows.items()} for eps, rows in passes.items()}
