"""Opening data of any kind, and choosing its part and its classes."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch.utils.data import Dataset

from ..._utils.imagenet import imagenet_classes
from ..class_names import in_numeric_order
from ..errors import DataError
from ..loading.remote import remote_parts
from ..loading.urls import is_url, public
from ..samples import Part, Samples
from .folder import Folder
from .layouts import Parts, Source, parts_at, training_part_beside
from .part_names import PARTS
from .torch_dataset import PREFIX, import_dataset, open_dataset

Data = str | os.PathLike | Samples | Dataset | Mapping[str, "Data"]
"""A path or pattern, samples, a torch Dataset, or one of those for each part."""


def find_parts(data: Data) -> Parts:
    """The "train", "val" and "test" parts of a data set, or under None the data as one."""
    if isinstance(data, Samples):
        return {None: Source(lambda: data, str(data.store.path), data.part)}
    if isinstance(data, Mapping):
        named = {PARTS[name.lower()]: one for name, one in data.items() if name.lower() in PARTS}
        if not named:
            raise DataError(f"None of the parts {list(data)} is called train, val or test.")
        return {
            p: _choose(one, find_parts(one), p == "train")._replace(part=p)
            for p, one in named.items()
        }
    if not isinstance(data, str | os.PathLike):
        return {None: Source(partial(open_dataset, data), f"The {type(data).__name__}")}
    if isinstance(data, str) and data.startswith(PREFIX):
        return find_parts(import_dataset(data))
    return remote_parts(str(data)) if is_url(data) else parts_at(data)


def open_source(source: Source) -> Samples:
    """Index one part of a data set, with its own classes, none of which may have vanished."""
    samples = open_as_it_is(source)
    if isinstance(store := samples.store, Folder) and (empty := store.empty_folders):
        more = f" and {len(empty) - 3} more" if len(empty) > 3 else ""
        message = f"{store.path} has folders with no images: {', '.join(empty[:3])}{more}."
        if samples.part not in ("val", "test"):
            raise DataError(f"{message} Fill them, or move them out if they are not classes.")
        warnings.warn(message, stacklevel=2)  # A rare class may have no held-out image.
    return samples


def open_as_it_is(source: Source) -> Samples:
    samples = source.open()
    samples = replace(samples, part=source.part or samples.part)
    ordered = in_numeric_order(samples.classes)
    needs_order = samples.classes is samples.store.classes and ordered != samples.classes
    return samples.with_classes(ordered) if needs_order else samples


def open_samples(
    path: Data, *, train: bool = False, classes: Sequence[str] | None = None
) -> Samples:
    """Index class folders, a table, shards, parquet or FFCV files, or a Dataset.

    Args:
        path: The data; the URL of shards; or a pattern for them, such as `train-{000..146}.tar` or
            `train-*.tar`. A dict may give one of these for each of "train", "val" and "test".
        train: If `path` is a data set with parts, take the training part. Otherwise it is the
            validation part, or the test part if there is no other.
        classes: The class names to label by. By default, ImageNet's 1,000 if all names are among
            them; else those of the training part next to this one; else the data's own, sorted.
            Classes that are named by numbers have those as their labels.

    Returns:
        The samples, for `make_loader`. Their `part` says which part they are.

    Raises:
        DataError: If the data, or the part that is asked for, is missing, damaged or ambiguous; or
            if it has a class that is not among `classes`.
    """
    parts = find_parts(path)
    samples = open_source(source := _choose(path, parts, train))
    if classes is None and not isinstance(path, Samples):
        if is_imagenet(samples):
            classes = imagenet_classes()
        elif not samples.store.numbered:
            classes = training_classes(source, parts)
    return samples if classes is None else samples.with_classes(classes)


def _choose(data: Data, parts: Parts, train: bool) -> Source:
    wanted: list[Part | None] = [None, "train"] if train else [None, "val", "test"]
    if source := next((parts[part] for part in wanted if part in parts), None):
        return source
    where = public(data) if isinstance(data, str | os.PathLike) else "The data"
    raise DataError(
        f"{where} has no {'train' if train else 'val or test'} part, only "
        f"{' and '.join(map(str, parts))}. To read that in its place, give it by itself."
    )


def training_classes(source: Source, parts: Parts) -> list[str] | None:
    """For a validation or test part, the classes of the training part in `parts` or beside it."""
    train = parts.get("train")
    if None in parts and isinstance(source.where, Path):
        train = training_part_beside(source.where)
    if train is None or train is source:
        return None
    try:
        return in_numeric_order(train.open().classes)
    except DataError:  # Held-out images can be scored by name while the others are away.
        return None


def is_imagenet(samples: Samples) -> bool:
    return set(samples.classes) <= set(imagenet_classes())
