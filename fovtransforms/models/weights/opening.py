"""Opening a model by any of its names."""

import re
from pathlib import Path

import torch
from torch import nn

from ..._utils.imagenet import imagenet_classes
from ..._utils.user_modules import user_object
from ..active import Falcon
from ..attributes import StatedCrop, crop_of, takes_one_size, timm_crop
from ..backbones import timm_defaults
from ..checkpoints import load
from ..classifier import Classifier
from ..config import ClassifierConfig
from ..normalisation import imagenet_normalise
from .foreign import load_foreign


def open_model(name: str | Path, size: int | None = None) -> nn.Module:
    """Open a model by any of the names that commands take, on the CPU and in evaluation mode.

    A name is one of these:

    - A run folder, a checkpoint or an exported folder, as for `load`.
    - timm's name for ImageNet weights, which come with their own normalisation and crop.
    - `ARCHITECTURE=FILE`: a timm architecture with the ImageNet weights in that file, and the usual
      crop of 224 from 256.
    - `MODULE:FUNCTION=FILE`: likewise for the network that `function(pretrained=False)` builds, at
      224 pixels with ImageNet's normalisation. That module is imported.
    - `FALCON+MODEL`: a saved FALcon around another of these.

    Args:
        name: As above. A `Path` is always taken for a saved model.
        size: The side of the crops, in pixels, for a model that is not one of our checkpoints. By
            default, the one that its weights were trained at.

    Returns:
        A `Classifier`, unless a checkpoint holds another kind of model.

    Raises:
        FileNotFoundError: For a path that does not exist.
        ValueError: For an unknown name, a damaged file, weights that do not fit, or outputs that
            are not ImageNet's 1,000.
    """
    path = Path(name).expanduser()
    if isinstance(name, Path) or path.exists():
        return load(path)
    for plus in re.finditer(r"\+", name):
        if (falcon := Path(name[: plus.start()]).expanduser()).exists():
            return around(load(falcon), open_model(name[plus.end() :], size))
    architecture, equals, weights = name.partition("=")
    if "/" in architecture:
        return load(path)
    with torch.random.fork_rng(devices=[]):  # initial weights must not use up the caller's draws
        if equals and ":" in architecture:
            model = _from_function(architecture, size)
        else:
            model = _from_timm(architecture, size, pretrained=not equals)
    if equals:
        load_foreign(model.backbone, weights)
    if model.channels_last:
        model.to(memory_format=torch.channels_last)
    return model.eval()


def around(falcon: nn.Module, ventral: nn.Module) -> Falcon:
    """Put a FALcon around another classifier, with crops of a size that this one takes."""
    if not isinstance(falcon, Falcon):
        raise ValueError(f"Only a FALcon takes a ventral classifier, not a {type(falcon).__name__}")
    if takes_one_size(ventral):
        return falcon.with_ventral(ventral, ventral_size=crop_of(ventral).size)
    return falcon.with_ventral(ventral)


def _from_timm(name: str, size: int | None, pretrained: bool) -> Classifier:
    stated, classes = timm_defaults(name), tuple(imagenet_classes())
    if stated is None or (pretrained and not stated.has_weights):
        raise ValueError(
            f"{name!r} is neither a run folder, a checkpoint, nor a name from "
            "timm.list_pretrained()"
        )
    if pretrained and stated.num_classes != len(classes):
        raise ValueError(
            f"{name} has {stated.num_classes} outputs, not ImageNet's 1,000. It can be fine-tuned: "
            f"fovtransforms train --backbone {name} --pretrained"
        )
    crop = timm_crop(stated.to_dict())
    if not pretrained:
        crop = StatedCrop(crop.size, "margin")
    fields = crop._replace(size=size or crop.size)._asdict()
    return Classifier(ClassifierConfig(classes, name, **fields), pretrained)


def _from_function(name: str, size: int | None) -> Classifier:
    try:
        function = user_object(name)
    except ImportError as error:
        raise ValueError(f"{name} is not on Python's path: {error}") from None
    config = ClassifierConfig(tuple(imagenet_classes()), size=size or 224, preset="margin")
    model = Classifier(config, backbone=function(pretrained=False))
    model.normalise, model.fixed_size = imagenet_normalise(), True
    return model
