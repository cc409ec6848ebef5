"""The photographs and models that several suites use."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fovtransforms.datasets import imagenet_classes
from fovtransforms.models import Classifier, ClassifierConfig

_SHAPES = [(375, 500), (333, 500), (500, 375), (375, 500), (400, 400)]  # common in ImageNet
_DISTINCT = 50


def photographs(options: Namespace, count: int) -> Path:
    """Class folders of `count` generated JPEGs, or else the user's `--data`."""
    folder = options.data or options.scratch / f"photographs-{count}"
    if not options.data and not folder.exists():
        random = np.random.default_rng(0)
        for number in range(count):
            file = folder / f"class{number % 10}" / f"{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            if number < _DISTINCT:
                picture = photo_like(*_SHAPES[number % len(_SHAPES)], random)
                picture.save(file, quality=95, subsampling=0)
            else:
                file.write_bytes(file.with_stem(str(number % _DISTINCT)).read_bytes())
    return folder


def photo_like(height: int, width: int, random: np.random.Generator) -> Image.Image:
    """It has a photograph's 1/f spectrum, and as a JPEG, ImageNet's mean size of about 110 kB."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    spectrum = np.fft.rfft2(random.standard_normal((4, height, width)))
    fields = np.fft.irfft2(spectrum / (frequency + 0.002) ** 1.55, (height, width))
    colour = fields[0] + 0.3 * fields[1:]
    pixels = (120 + 55 * colour / colour.std()).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels.transpose(1, 2, 0))


def model_side(options: Namespace) -> int:
    return 64 if options.quick else 224


def batch_size(options: Namespace, on_cpu: int, on_gpu: int) -> int:
    return options.batch_size or (on_gpu if options.on_gpu else on_cpu)


def random_images(options: Namespace, on_cpu: int, on_gpu: int) -> Tensor:
    side = model_side(options)
    return torch.rand(batch_size(options, on_cpu, on_gpu), 3, side, side, device=options.device)


def classifier(options: Namespace, backbone: str, **settings: Any) -> Classifier:
    """An ImageNet classifier with random weights: speed does not depend on them."""
    settings.setdefault("size", model_side(options))
    return Classifier(ClassifierConfig(tuple(imagenet_classes()), backbone, **settings))


def for_inference(model: torch.nn.Module, options: Namespace) -> Any:
    model.to(options.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model.eval().requires_grad_(False)
