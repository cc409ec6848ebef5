"""torch Datasets, and so torchvision's and Hugging Face's."""

import io
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import default_loader
from tqdm import tqdm

from ..._utils.user_modules import user_object
from ..class_names import from_class_on
from ..contents import content_digest
from ..errors import DataError, reading
from ..joined import Joined
from ..loader_contents import lists_files
from ..samples import Part, Samples, Store
from .class_lists import checked_classes
from .columns import IMAGE_COLUMNS, arrow_labels, choose_column, choose_label_column
from .folder import Folder
from .part_names import PARTS

PREFIX = "python:"
_LABELS_CHECKED = 8
_READINGS = 12  # of one item, among which a random flip all but surely shows
_DEEP_MODES = "I", "F"


def import_dataset(name: str) -> Any:
    """What `python:MODULE:NAME` names, or what it returns if it is a function."""
    with reading(name):
        found = user_object(name.removeprefix(PREFIX))
        return found() if callable(found) else found


def open_dataset(dataset: Any) -> Samples:
    """Index anything with a length whose items are `(image, label)`, or dicts with those keys."""
    kind = type(dataset).__name__
    if isinstance(dataset, IterableDataset | DataLoader) or not hasattr(dataset, "__len__"):
        raise DataError(
            f"The data must be a path or a Dataset with random access, not this {kind}."
        )
    if not len(dataset):
        raise DataError(f"The {kind} is empty.")
    with reading(f"the {kind}"):
        if type(dataset) is Subset and len(np.unique(dataset.indices)) == len(dataset):
            # People hold out a part of a training set in this way.
            return replace(
                open_dataset(dataset.dataset).select(np.array(dataset.indices)), part=None
            )
        if type(dataset) is ConcatDataset:
            return _joined([open_dataset(part) for part in dataset.datasets])
        if _is_plain_image_folder(dataset):
            files = _files_of(dataset, [dataset.classes[label] for _, label in dataset.samples])
            return replace(Samples.of(files), part=_part_of(dataset))
        if _is_hugging_faces(dataset):
            return Samples.of(_HuggingFace(dataset))
        return replace(Samples.of(_Items(dataset)), part=_part_of(dataset))


def _is_plain_image_folder(dataset: Any) -> bool:
    """Its files are then read directly, which is faster and gives them their names."""
    return (
        type(dataset) is ImageFolder
        and dataset.loader is default_loader
        and dataset.transform is dataset.target_transform is None
    )


def _files_of(dataset: ImageFolder, classes: list[str]) -> Folder:
    root = Path(dataset.root).absolute()
    return Folder(root, [os.path.relpath(sample[0], root) for sample in dataset.samples], classes)


def _is_hugging_faces(dataset: Any) -> bool:
    return type(dataset).__module__.startswith("datasets.") and dataset.format["type"] != "custom"


def _part_of(dataset: Any) -> Part | None:
    """By torchvision's attributes. Hugging Face calls a test set that it splits off "train"."""
    if isinstance(train := getattr(dataset, "train", None), bool):
        return "train" if train else "test"
    if isinstance(dataset, ImageFolder) and not hasattr(dataset, "split"):
        return PARTS.get(Path(dataset.root).name.lower())
    split = getattr(dataset, "split", None) or getattr(dataset, "_split", None)
    return PARTS.get(split) if isinstance(split, str) else None


def _joined(parts: list[Samples]) -> Samples:
    classes = max((part.classes for part in parts), key=len)
    if others := {name for part in parts for name in part.classes}.difference(classes):
        classes = sorted(others.union(classes))
    parts = [part.with_classes(classes) for part in parts]
    return reduce(lambda first, second: Samples.of(Joined(first, second)), parts)


class _Wrapped(Store):
    """What both kinds of Dataset share."""

    readers = 1  # Nothing says that a Dataset may be read by several threads.

    def __init__(self, dataset: Any, labels: np.ndarray, classes: list[str] | None) -> None:
        self.dataset, self.labels = dataset, labels
        self.path = Path(f"<{type(dataset).__name__}>")
        self.set_classes(classes)

    def locate(self, id: int) -> str:
        return f"item {id} of the {type(self.dataset).__name__}"


class _Items(_Wrapped):
    """Any Dataset. Its items are all read at the start only if it does not list their labels."""

    def __init__(self, dataset: Any) -> None:
        labels, classes = _listed_labels(dataset), _listed_classes(dataset)
        if labels is None:
            ids = tqdm(range(len(dataset)), "Reading labels", delay=2, leave=False)
            labels = [_split_item(dataset[id])[1] for id in ids]
        if getattr(dataset, "target_transform", None) or not _names_fit(dataset, labels):
            classes = None  # They name the labels as they were before.
        if isinstance(labels[0], str):
            names, numbers = np.unique(labels, return_inverse=True)
            labels, classes = numbers.tolist(), names.tolist()
        super().__init__(dataset, np.array(labels, np.int64), classes)
        # Whatever its transform does to them, an ImageFolder's images are known by their files.
        self.files = _files_of(dataset, [""] * len(dataset)) if lists_files(dataset) else None
        with reading(self.locate(0)):
            digests = {content_digest(self.read(0)) for _ in range(1 if self.files else _READINGS)}
        if len(digests) > 1:
            raise ValueError(
                "it gives another image each time that an item is read, so its training images "
                "could not be told from its held-out ones. Leave out its random transforms: the "
                "loader crops and augments"
            )

    def record(self, id: int) -> dict[str, Any]:
        return {"name": self.files.name(id) if self.files else f"item {id}"}

    def fingerprint(self, id: int) -> int:
        return self.files.fingerprint(id) if self.files else super().fingerprint(id)

    def read(self, id: int) -> bytes | np.ndarray:
        image, label = _split_item(self.dataset[id])
        if label not in (self.labels[id], self.classes[self.labels[id]]):
            raise ValueError(f"its label is {label!r}, but was {self.labels[id]} at first")
        return _stored_form(image)


class _HuggingFace(_Wrapped):
    """Read undecoded, so that an image is the same as in its folder or parquet file."""

    def __init__(self, dataset: Any) -> None:
        kinds = {name: type(feature).__name__ for name, feature in dataset.features.items()}
        images = [name for name in kinds if kinds[name] == "Image"]
        if not (images and (image := choose_column(images, IMAGE_COLUMNS, images))):
            raise ValueError(f"it needs one column of the type Image, and has {kinds}")
        class_labels = [name for name in kinds if kinds[name] == "ClassLabel"]
        label = choose_label_column([n for n in kinds if n != image], class_labels, "The Dataset")
        names = getattr(dataset.features[label], "names", None)
        column = dataset.select_columns([label]).with_format("arrow")[:][label]
        super().__init__(dataset, *arrow_labels(column, names))
        self.numbered = names is not None
        self.decoded = dataset.with_format(None).select_columns([image])
        self.column, self.files = image, self.decoded.with_format("arrow")

    def _file(self, id: int) -> dict[str, Any]:
        return self.files[id][self.column][0].as_py() or {"bytes": b"", "path": None}

    def read(self, id: int) -> bytes | np.ndarray:
        if (file := self._file(id))["bytes"] is not None:
            return file["bytes"]
        if "://" in file["path"]:  # inside an archive, which only Hugging Face can open
            return _stored_form(self.decoded[id][self.column])
        return Path(file["path"]).read_bytes()

    def record(self, id: int) -> dict[str, Any]:
        path = self._file(id)["path"]
        return {"name": from_class_on(path, self.classes[self.labels[id]]) if path else str(id)}


def _listed_labels(dataset: Any) -> list[Any] | None:
    """The labels in one of torchvision's attributes, if the items bear them out."""
    for name in ("targets", "labels", "_labels"):
        labels = getattr(dataset, name, None)
        if isinstance(labels, list | np.ndarray | torch.Tensor) and len(labels) == len(dataset):
            labels = labels if isinstance(labels, list) else labels.tolist()
            some = np.linspace(0, len(labels) - 1, _LABELS_CHECKED, dtype=int).tolist()
            agree = all(_split_item(dataset[id])[1] == labels[id] for id in some)
            if agree and not getattr(dataset, "target_transform", None):
                return labels
    return None


def _names_fit(dataset: Any, labels: list[Any]) -> bool:
    targets = getattr(dataset, "targets", None)
    return targets is None or len(targets) != len(labels) or np.array_equal(targets, labels)


def _listed_classes(dataset: Any) -> list[str] | None:
    features = getattr(dataset, "features", None)  # Hugging Face's, under a transform
    label = features.get("label") if isinstance(features, Mapping) else None
    for owner, name in ((dataset, "wnids"), (dataset, "classes"), (label, "names")):
        names = getattr(owner, name, None)
        if isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names):
            return checked_classes(names)
    return None


def _split_item(item: Any) -> tuple[Any, int | str]:
    if isinstance(item, Mapping):
        if not (image := choose_column(list(item), ("image", "img", "pixelvalue"))):
            raise ValueError(f'its items have {list(item)}, but no "image"')
        item = item[image], item[choose_label_column(list(item), (), "The Dataset")]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise ValueError("its items must be pairs of an image and a label")
    try:
        return item[0], item[1] if isinstance(item[1], str) else operator.index(item[1])
    except TypeError:
        raise ValueError(f"a label must be one whole number or name, not {item[1]!r:.60}") from None


def _stored_form(image: Any) -> bytes | np.ndarray:
    """An item's image as a file's bytes or as uint8 `[H, W, 3]`."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        if image.mode.startswith(_DEEP_MODES):  # The image reader knows how to scale these.
            image.save(stream := io.BytesIO(), "TIFF")
            return stream.getvalue()
        return np.array(ImageOps.exif_transpose(image).convert("RGB"))
    pixels = torch.as_tensor(image if isinstance(image, torch.Tensor) else np.array(image)).cpu()
    pixels = pixels[None] if pixels.ndim == 2 else pixels
    # Tensors have their channels first and arrays last, unless the shape rules that out.
    axes = (0, 2) if isinstance(image, torch.Tensor) or np.ndim(image) == 2 else (2, 0)
    axis = next((a for a in axes if pixels.ndim == 3 and pixels.shape[a] in (1, 3, 4)), None)
    if axis is None:
        raise ValueError(f"an image must have 1, 3 or 4 channels, not the shape {pixels.shape}")
    if pixels.is_floating_point():
        low, high = pixels.min().item(), pixels.max().item()
        if not -0.001 <= low <= high <= 1.001:
            raise ValueError(
                f"its values run from {low:.3g} to {high:.3g}, not within 0 to 1. Leave Normalize "
                "out of the Dataset's transform: models normalise for themselves"
            )
        pixels = (pixels.detach().float() * 255).round().byte()
    if pixels.dtype != torch.uint8:
        raise ValueError(f"an image must be uint8, or floats from 0 to 1, not {pixels.dtype}")
    return pixels.movedim(axis, -1)[..., :3].expand(-1, -1, 3).contiguous().numpy()
