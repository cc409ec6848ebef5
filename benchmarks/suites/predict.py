"""Classifying JPEG files, beside timm's own preprocessing before the same network."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import timm
import torch
from PIL import Image
from timing import Builder, Case, Race
from torch import Tensor

from fovtransforms import models
from fovtransforms.io.images import list_images

from .inputs import classifier, for_inference, photographs


def _race(options: Namespace) -> Race:
    backbone = "test_resnet" if options.quick else "resnet18"
    crop = {"crop_ratio": 0.95, "interpolation": "bicubic"}
    model = for_inference(classifier(options, backbone, **crop), options)
    transform = timm.data.create_transform(
        model.config.size, crop_pct=0.95, interpolation="bicubic"
    )
    files = list_images(photographs(options, 4 if options.quick else 64))[:64]

    def by_timm(paths: Sequence[Path]) -> Tensor:
        images = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
        return model.backbone(images.to(options.device)).softmax(1).cpu()

    def case(name: str, paths: Sequence[Path]) -> Case:
        floor = "the network alone", partial(model, models.prepare_images(model, paths))
        ours = partial(models.predict, model, paths)
        return Case(name, ours, len(paths), floor, {"timm": partial(by_timm, paths)})

    cases = [case("one file", files[:1]), case(f"{len(files)} files", files)]
    return Race("predict", f"{backbone} at {model.config.size}, from JPEG files.", cases)


def races(options: Namespace) -> list[Builder]:
    return [partial(_race, options)]
