"""The R-Blur paper's data sets: their splits, test subsets and preprocessing."""

import os
from dataclasses import dataclass

import numpy as np

from .._utils.checks import check_choice
from .._utils.imagenet import imagenet_classes
from .errors import DataError
from .formats.discovery import find_parts, find_source, is_imagenet, open_source
from .samples import Joined, Samples

_SPLIT_SEED = 625130565


@dataclass(frozen=True)
class _Protocol:
    size: int = 224
    augmentation: str = "randaugment"
    train_quota: int | None = None  # per class; the images beyond it validate
    validation_limit: int | None = None
    test_subset: int | None = None


_PROTOCOLS = {
    "cifar10": _Protocol(size=32, augmentation="autoaugment", train_quota=4500),
    "imagenet": _Protocol(train_quota=1275, validation_limit=5000, test_subset=2000),
    "ecoset": _Protocol(test_subset=1130),
    "ecoset10": _Protocol(train_quota=4800),
    "folder": _Protocol(),
}
DATASETS = tuple(_PROTOCOLS)


@dataclass(frozen=True)
class Splits:
    """A data set's samples, and the arguments of `make_loader` that the paper uses for it.

    Attributes:
        train, validation, test: Samples for `make_loader`, all labelled by `classes`.
        test_subset: The class-balanced part of `test` that the paper attacks.
        classes: Class names; a model needs `len(classes)` outputs.
        size, preset, augmentation: As in `make_loader`.
    """

    train: Samples
    validation: Samples
    test: Samples
    test_subset: Samples
    classes: list[str]
    size: int
    preset: str
    augmentation: str


def load_splits(name: str, root: str | os.PathLike) -> Splits:
    """Find a data set's splits. No image is decoded.

    Args:
        name: One of `DATASETS`: "cifar10", "imagenet", "ecoset", "ecoset10" or "folder".
        root: The data as its publisher ships it, a folder with `train/`, `val/` and perhaps
            `test/` class folders, or what `pack` made of either. All give the same splits.

    A set too small to leave images beyond the paper's training quota gives a tenth of each class
    to validation. Without a training part, `train` is empty; without a validation or test part,
    `test` is `validation`.

    Raises:
        DataError: The data is missing, damaged or ambiguous.
    """
    check_choice("The data set", name, DATASETS)
    protocol = _PROTOCOLS[name]
    source = find_source(root)
    sources = find_parts(source) or {"train": source}
    if name == "imagenet" and "val" in sources:
        sources.pop("test", None)  # ImageNet's test images have no labels.
    parts = {part: open_source(source) for part, source in sources.items()}
    first = parts.get("train") or next(iter(parts.values()))

    classes = first.classes
    if name == "imagenet" and is_imagenet(first):
        classes = imagenet_classes()
    elif name == "ecoset10":
        if "train" not in parts:
            raise DataError(f"{root} has no train part, whose sizes choose Ecoset-10's classes.")
        classes = _largest_classes(first, 10)
        parts = {part: _within(samples, classes) for part, samples in parts.items()}
    parts.setdefault("train", first.select(slice(0)))
    parts = {part: samples.with_classes(classes) for part, samples in parts.items()}

    if protocol.train_quota is None and "val" in parts:
        train, validation = parts["train"], parts["val"]
    else:
        train, validation = _hold_out(parts["train"], protocol)
        validation = validation or parts.get("val", validation)  # if no class can spare an image
    if name == "ecoset10" and "val" in parts and "test" in parts:
        test = Samples.of(Joined(parts["val"], parts["test"]))
    else:
        test = parts.get("test", parts.get("val", validation))
    subset = balanced_subset(test, protocol.test_subset) if protocol.test_subset else test
    return Splits(
        train, validation, test, subset, classes, protocol.size, "short-side", protocol.augmentation
    )


def balanced_subset(samples: Samples, count: int) -> Samples:
    """The paper's subset of at most `count` samples: an equal share of each class, at least one."""
    quota = max(1, count // max(1, len(np.unique(samples.labels))))
    kept, _ = _split_by_quota(samples.labels, quota)
    return samples.select(np.sort(kept[:count]))


def _split_by_quota(labels: np.ndarray, quota: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walk the paper's permutation; return the positions within and beyond their class's quota."""
    walk = np.random.Generator(np.random.PCG64(_SPLIT_SEED)).permutation(len(labels))
    by_class = np.argsort(labels[walk], kind="stable")
    grouped = labels[walk][by_class]
    seen_before = np.empty_like(walk)
    seen_before[by_class] = np.arange(len(walk)) - np.searchsorted(grouped, grouped)
    within = seen_before < np.broadcast_to(quota, labels.shape)[walk]
    return walk[within], walk[~within]


def _hold_out(samples: Samples, protocol: _Protocol) -> tuple[Samples, Samples]:
    counts = np.bincount(samples.labels)
    quota: int | np.ndarray
    if protocol.train_quota and counts.max(initial=0) > protocol.train_quota:
        quota = protocol.train_quota
    else:
        quota = np.maximum(1, counts * 9 // 10)[samples.labels]
    train, rest = _split_by_quota(samples.labels, quota)
    return samples.select(np.sort(train)), samples.select(
        np.sort(rest[: protocol.validation_limit])
    )


def _largest_classes(samples: Samples, count: int) -> list[str]:
    sizes = np.bincount(samples.labels, minlength=len(samples.classes))
    ranked = sorted(zip(-sizes, samples.classes, strict=True))
    return sorted(name for _, name in ranked[:count])


def _within(samples: Samples, classes: list[str]) -> Samples:
    return samples.select(np.isin(samples.classes, classes)[samples.labels])
