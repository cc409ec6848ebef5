"""An epoch of each of our loaders on an FFCV file, beside FFCV's own."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from PIL import Image
from timing import Builder, Case, Race
from torchvision.transforms import v2

from fovtransforms._utils.extras import require
from fovtransforms.datasets import make_ffcv_loader, make_loader

from .loaders import BATCH, SIZE, Epochs, torchvision_transform


class PlainFfcv:
    """FFCV's own loader and crop. It has no RandAugment, so torchvision's follows."""

    def __init__(self, file: Path, workers: int) -> None:
        ffcv = require("ffcv", "ffcv")
        crop = require("ffcv.fields.decoders", "ffcv").RandomResizedCropRGBImageDecoder
        image = [crop((SIZE, SIZE), scale=(0.7, 0.75), ratio=(1, 1))]
        self.loader = ffcv.Loader(
            str(file),
            BATCH,
            num_workers=max(1, workers),
            order=ffcv.loader.OrderOption.RANDOM,
            pipelines={"image": image, "checksum": None, "record": None},
        )
        self.augment = v2.Compose(torchvision_transform().transforms[2:])

    def __iter__(self) -> Iterator:
        for images, labels in self.loader:
            yield torch.stack([self.augment(Image.fromarray(image)) for image in images]), labels


def _race(options: Namespace) -> Race:
    epochs = Epochs(options)
    file = epochs.packed("data.ffcv", "ffcv")
    peers, floor = {"FFCV": epochs.of(PlainFfcv(file, epochs.workers))}, epochs.decoding(file)
    loaders = {
        "make_loader": make_loader(file, train=True, **epochs.settings),
        "make_ffcv_loader": make_ffcv_loader(file, **epochs.settings),
    }
    cases = [Case(name, epochs.of(x), epochs.count, floor, peers) for name, x in loaders.items()]
    return epochs.race("FFCV file", cases)


def races(options: Namespace) -> list[Builder]:
    return [partial(_race, options)] if find_spec("ffcv") else []
