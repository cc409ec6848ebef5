"""Telling from a path what kind of data it holds."""

import os
from pathlib import Path

from .folders import Folder, list_folder, only_images
from .imagenet import VALIDATION_PREFIX, flat_validation, imagenet_classes
from .samples import DataError, Samples, Store

_PART_NAMES = {
    "train": ("train", "training", "ilsvrc2012_img_train"),
    "val": ("val", "valid", "validation", "ilsvrc2012_img_val"),
    "test": ("test", "testing"),
}


def as_path(path: str | os.PathLike) -> Path:
    return Path(path).expanduser().absolute()


def find_parts(root: Path) -> dict[str, Path]:
    """Where a data set's "train", "val" and "test" parts are; empty if it has no parts."""
    folders, _ = list_folder(root)
    found = {name.lower(): root / name for name in folders}
    return {
        part: found[name] for part, names in _PART_NAMES.items() for name in names if name in found
    }


def open_store(path: Path) -> Store:
    if not path.exists():
        raise DataError(f"{path} does not exist.")
    folders, files = list_folder(path)
    images = only_images(files)
    if images and not folders and images[0].startswith(VALIDATION_PREFIX):
        return flat_validation(path, images)
    return Folder.by_class(path)


def open_samples(path: str | os.PathLike) -> Samples:
    """Index a class folder, WebDataset shards or an FFCV file."""
    samples = Samples.of(open_store(as_path(path)))
    if set(samples.classes) <= set(imagenet := imagenet_classes()):
        return samples.with_classes(imagenet)
    return samples
