"""Telling from a path what kind of data it holds, and where its parts are."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..._utils.extras import require
from ..._utils.imagenet import imagenet_classes
from ..errors import DataError
from ..samples import Samples
from . import cifar
from . import ffcv as ffcv_files
from . import webdataset as shards
from .folder import Folder, list_folder, only_images
from .imagenet import VALIDATION_PREFIX, flat_validation

Source = list[Path]
"""One folder, one FFCV file, or several shards or CIFAR-10 batches."""

_PARTS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_PUBLISHERS_FOLDERS = ("cifar-10-batches-py", "cifar-10-batches-bin", "ILSVRC/Data/CLS-LOC")


def find_source(path: str | os.PathLike) -> Source:
    """The file or folder at `path`, or the shards that match it as a pattern."""
    path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps links)
    if path.exists():
        return [path]
    if not (str(path).endswith(shards.SUFFIXES) and re.search(r"[*?\[{]", str(path))):
        raise DataError(f"{path} does not exist.")
    files: Source = []
    for pattern in require("braceexpand", "webdataset").braceexpand(str(path)):
        if not (matches := sorted(glob.glob(pattern))):  # noqa: PTH207 (absolute pattern)
            raise DataError(f"No shard matches {pattern}.")
        files += map(Path, matches)
    return list(dict.fromkeys(files))


def find_parts(source: Source) -> dict[str, Source]:
    """The "train", "val" and "test" parts of a data set; empty if it is not divided."""
    root = source[0]
    if not root.is_dir():
        return _parts_by_file_name(source) if len(source) > 1 else {}
    folders, files = list_folder(root)
    for suffix in ("", ".bin"):
        if {f"data_batch_1{suffix}", f"test_batch{suffix}"} & set(files):
            return {
                part: [root / f"{name}{suffix}" for name in names]
                for part, names in cifar.BATCHES.items()
            }
    if parts := _parts_by_folder_name([root / name for name in folders]):
        packs = [root / name for name in files if name.endswith(ffcv_files.SUFFIXES)]
        return _parts_by_file_name([file for file in packs if _part_of(file)]) | parts
    for name in [*_PUBLISHERS_FOLDERS, *(folders if len(folders) == 1 else [])]:
        if (root / name).is_dir() and (parts := find_parts([root / name])):
            return parts
    return _parts_by_file_name(_packs_in(root))


def _parts_by_folder_name(folders: list[Path]) -> dict[str, Source]:
    parts: dict[str, Source] = {}
    for folder in folders:
        part = _PARTS.get(folder.name.lower().removeprefix("ilsvrc2012_img_"))
        if part and any(list_folder(folder)) and (part != "test" or _is_labelled(folder)):
            if part in parts:
                raise DataError(f"Both {parts[part][0]} and {folder} could be the {part} part.")
            parts[part] = [folder]
    return parts if any(_is_labelled(folder) for [folder] in parts.values()) else {}


def _is_labelled(folder: Path) -> bool:
    """False for a folder of bare images: a class that is called "train", or a blind test set."""
    folders, files = list_folder(folder)
    images = only_images(files)
    return bool(folders) or not images or images[0].startswith(VALIDATION_PREFIX)


def _packs_in(folder: Path) -> list[Path]:
    """A folder's shards or FFCV files. Archives left beside class folders are not shards."""
    folders, files = list_folder(folder)
    packs = shards.shards_in(folder)
    packs = packs or [folder / name for name in files if name.endswith(ffcv_files.SUFFIXES)]
    return [] if packs and any(_holds_images(folder / name) for name in folders) else packs


def _part_of(file: Path) -> str | None:
    """The part in a name such as `imagenet-train-0001.tar` or `val_400.ffcv`."""
    words = re.findall("[a-z]+", file.name.lower())
    return next((_PARTS[word] for word in reversed(words) if word in _PARTS), None)


def _parts_by_file_name(files: list[Path]) -> dict[str, Source]:
    parts: dict[str, Source] = {}
    if any(map(_part_of, files)):
        for file in files:
            if not (part := _part_of(file)):
                raise DataError(f"The name of {file} does not say if it is train, val or test.")
            parts.setdefault(part, []).append(file)
    return parts


def open_source(source: Source) -> Samples:
    """Index one part of a data set, with its own classes."""
    path = source[0]
    if path.is_dir():
        folders, files = list_folder(path)
        images = only_images(files)
        if images and not folders and images[0].startswith(VALIDATION_PREFIX):
            return Samples.of(flat_validation(path, images))
        if packs := _packs_in(path):
            return open_source(packs)
        return Samples.of(Folder.by_class(path))
    if path.name.endswith(shards.SUFFIXES):
        return shards.open_shards(source)
    if any(path.stem in names for names in cifar.BATCHES.values()):
        return Samples.of(cifar.Cifar(source))
    if len(source) > 1:
        raise DataError(f"Both {source[0]} and {source[1]} are FFCV files: give one of them.")
    return Samples.of(ffcv_files.open_ffcv(path))


def _holds_images(folder: Path) -> bool:
    folders, files = list_folder(folder)
    return bool(only_images(files)) or any(_holds_images(folder / name) for name in folders)


def open_samples(
    path: str | os.PathLike, *, train: bool = False, classes: Sequence[str] | None = None
) -> Samples:
    """Index a class folder, WebDataset shards or an FFCV file. No image is decoded.

    Args:
        path: The data, or a pattern for shards such as `train-{000..146}.tar` or `train-*.tar`.
        train: If `path` is a data set with several parts, take the training part rather than the
            validation (or else the test) part.
        classes: The class names to label by. By default, ImageNet's 1,000 if all names are among
            them; else those of the training part next to this one; else the data's own, sorted.

    Raises:
        DataError: The data is missing, damaged or ambiguous.
    """
    source = find_source(path)
    if parts := find_parts(source):
        wanted = ["train"] if train else ["val", "test"]
        found = [part for part in wanted if part in parts]
        if not found and len(parts) > 1:
            raise DataError(f"{path} has no {wanted[0]} part.")
        source = parts[found[0]] if found else next(iter(parts.values()))
    samples = open_source(source)
    if classes is None:
        if is_imagenet(samples):
            classes = imagenet_classes()
        elif samples.store.named:
            classes = training_classes(source, parts)
    return samples if classes is None else samples.with_classes(classes)


def training_classes(source: Source, parts: dict[str, Source]) -> list[str] | None:
    """For a validation or test part, the classes of the training part in `parts` or beside it."""
    if not parts and _PARTS.get(source[0].stem.lower()) in ("val", "test"):
        parts = find_parts([source[0].parent])
    return open_source(parts["train"]).classes if parts.get("train", source) != source else None


def is_imagenet(samples: Samples) -> bool:
    return set(samples.classes) <= set(imagenet_classes())
