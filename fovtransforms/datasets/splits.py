"""Dividing the R-Blur paper's data sets, or any other, into training, validation and test."""

import hashlib
import posixpath
import re
from dataclasses import dataclass, replace

import numpy as np

from .._utils.checks import check_choice
from .._utils.imagenet import imagenet_classes
from .class_names import from_class_on, numbers_in
from .errors import DataError, UnlabelledError
from .formats.discovery import Data, find_parts, is_imagenet, open_source
from .joined import Joined
from .samples import Part, Samples, Store

SPLIT_VERSION = 2
"""The version of the rules for splitting. A run records it, to resume on the split that it had."""

_SPLIT_SEED = 625130565
_HELD_OUT_SHARE = 0.1
_ECOSET_CLASSES = 565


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
"""The names that `load_splits` takes."""


@dataclass(frozen=True)
class Splits:
    """A data set's samples, and the arguments of `make_loader` that the paper uses for it.

    All parts are labelled by `classes`. A part that the data cannot give is empty.

    Attributes:
        train: The samples to train on.
        validation: Those to score during training.
        test: Those to score at the end.
        test_subset: The class-balanced part of `test` that the paper attacks.
        classes: Class names; a model needs `len(classes)` outputs.
        size: The side of the paper's crop, in pixels.
        preset: How the paper resizes an image before that crop.
        augmentation: The paper's, for training.
    """

    train: Samples
    validation: Samples
    test: Samples
    test_subset: Samples
    classes: list[str]
    size: int
    preset: str
    augmentation: str

    @property
    def held_out(self) -> Samples:
        """The test samples, or else the validation samples. Their `part` says which."""
        return self.test or self.validation


def load_splits(name: str, root: Data, *, version: int = SPLIT_VERSION) -> Splits:
    """Find a data set's training, validation and test samples. No image file is decoded.

    Without a validation part, or images beyond the paper's training quota, about a tenth of the
    training images validate. Each is chosen by its own class and file name.

    Args:
        name: "cifar10", "imagenet", "ecoset" or "ecoset10", to split it as the R-Blur paper does;
            or "folder" for any other data.
        root: The data as its publisher ships it, or anything that `open_samples` takes, with or
            without parts. All forms give the same splits.
        version: 1 gives the splits and the order of classes that fovtransforms 0.2 gave.

    Returns:
        The splits, and the paper's crop and augmentation.

    Raises:
        ValueError: For another name or version.
        DataError: If the data is missing, damaged or ambiguous, or one of its parts is empty.
    """
    check_choice("The data set", name, DATASETS)
    check_choice("version", version, (1, SPLIT_VERSION))
    protocol = _PROTOCOLS[name]
    parts = _open_parts(name, root, version)
    first = parts.get("train") or next(iter(parts.values()))

    classes = first.classes
    if name == "imagenet" and (is_imagenet(first) or (version > 1 and _counts_to_1000(first))):
        classes = imagenet_classes()
    elif name == "ecoset10":
        if "train" not in parts:
            raise DataError(f"{first.store.path} has no train part to choose Ecoset-10's classes.")
        classes = _largest_classes(first, 10)
        parts = {part: _within(samples, classes) for part, samples in parts.items()}
    parts = {part: samples.with_classes(classes) for part, samples in parts.items()}
    nothing = first.select(slice(0)).with_classes(classes)
    train, val, test = (parts.get(p, replace(nothing, part=p)) for p in ("train", "val", "test"))

    if protocol.train_quota is None and val:
        validation = val
    else:
        train, validation = _hold_out(train, protocol, version)
        if name == "ecoset10" and val and test:
            test = replace(Samples.of(Joined(val, test)), part="test")
        elif val and not validation and (test or (train and version == 1)):
            validation = val
        elif val and not test:
            test = val  # The paper tests on it, and validates on spare training images.
    subset = balanced_subset(test, protocol.test_subset) if protocol.test_subset else test
    return Splits(
        train, validation, test, subset, classes, protocol.size, "short-side", protocol.augmentation
    )


def _open_parts(name: str, root: Data, version: int) -> dict[Part, Samples]:
    sources = {part or "train": source for part, source in find_parts(root).items()}
    if name == "imagenet" and "val" in sources:
        sources.pop("test", None)  # ImageNet's test images have no labels.
    parts = {}
    for part, source in sources.items():
        try:
            parts[part] = replace(source.open() if version == 1 else open_source(source), part=part)
        except UnlabelledError:
            if part != "test" or len(sources) == 1:
                raise
    return parts


def _counts_to_1000(samples: Samples) -> bool:
    return numbers_in(samples.classes) == list(range(len(imagenet_classes())))


def version_1_digest(train: Samples) -> str:
    """What a run of fovtransforms 0.2 recorded of its training samples, as `data_digest`."""
    digest = hashlib.sha256(train.labels.tobytes())
    for id in train.ids[:: max(len(train) // 8, 1)].tolist():
        digest.update(train.store.pixels(id)[..., :3].tobytes())
    return digest.hexdigest()[:16]


def version_1_splits(name: str, root: Data, data_digest: str) -> Splits | None:
    """The splits of a run of fovtransforms 0.2, or None if `root` is not the data that it had."""
    try:
        splits = load_splits(name, root, version=1)
        return splits if version_1_digest(splits.train) == data_digest else None
    except DataError:
        return None


def balanced_subset(samples: Samples, count: int) -> Samples:
    """Choose an equal share of each class, as the R-Blur paper does. The choice is fixed.

    Args:
        samples: The images to choose from.
        count: The most to keep. Each class gives up to `count // classes`; if that is 0, then
            `count` of the classes give one each.

    Returns:
        Those samples, in their original order.
    """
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


def _hold_out(samples: Samples, protocol: _Protocol, version: int) -> tuple[Samples, Samples]:
    counts = np.bincount(samples.labels)
    if protocol.train_quota and counts.max(initial=0) > protocol.train_quota:
        train, rest = _split_by_quota(samples.labels, protocol.train_quota)
        rest = rest[: protocol.validation_limit]
    elif version == 1:
        train, rest = _split_by_quota(
            samples.labels, np.maximum(1, counts * 9 // 10)[samples.labels]
        )
        rest = rest[: protocol.validation_limit]
    else:
        held = _tenth_by_name(samples)
        train, rest = np.flatnonzero(~held), np.flatnonzero(held)
    validation = replace(samples.select(np.sort(rest)), part="val", drawn=True)
    return samples.select(np.sort(train)), validation


def may_validate(train: Samples, has_val: bool) -> np.ndarray:
    """A mask of the images of a training part that `load_splits` may validate on.

    The paper's data sets are known by their classes. Holding back what lies beyond their quotas in
    any other data would leave most of a large set unshrunk.
    """
    mask = np.zeros(len(train), bool) if has_val else _tenth_by_name(train)
    if is_imagenet(train) or _counts_to_1000(train):
        _, validation = _hold_out(train, _PROTOCOLS["imagenet"], SPLIT_VERSION)
        mask |= np.isin(train.ids, validation.ids)
    if _is_ecoset(train):
        ten = _within(train, _largest_classes(train, 10))
        _, validation = _hold_out(ten, _PROTOCOLS["ecoset10"], SPLIT_VERSION)
        mask |= np.isin(train.ids, validation.ids)
    return mask


def _is_ecoset(samples: Samples) -> bool:
    """Its 565 folders are named like 0001_man. A subset keeps the names, and a copy the count."""
    names = samples.classes
    return len(names) == _ECOSET_CLASSES or all(re.match(r"\d{4}_", name) for name in names)


def _tenth_by_name(samples: Samples) -> np.ndarray:
    """A mask of about a tenth of the samples, in which no image's lot depends on another.

    Two rules serve tiny sets. Every class keeps an image to train on, and if no image at all is
    held out, each class lends the one that came nearest.
    """
    pairs = zip(samples.ids.tolist(), samples.labels.tolist(), strict=True)
    draws = np.array([_draw(samples.store, id, samples.classes[label]) for id, label in pairs])
    order = np.lexsort((draws, samples.labels))
    starts = np.flatnonzero(np.diff(samples.labels[order], prepend=-1))
    lowest, highest = order[starts], np.roll(order, 1)[starts]
    held = draws < _HELD_OUT_SHARE
    held[highest] = False
    if not held.any():
        held[lowest] = True
        held[highest] = False
    return held


def _draw(store: Store, id: int, class_name: str) -> float:
    """A uniform number that survives moving the data, and saving an image in another format."""
    if (name := store.name(id)) == str(id):  # It has none, and its place may change.
        name = str(store.fingerprint(id))
    path = from_class_on(name, class_name).removeprefix(f"{class_name}/")
    key = f"{class_name}/{posixpath.splitext(path)[0]}".encode(errors="replace")
    return int.from_bytes(hashlib.sha256(key).digest()[:8], "little") / 2**64


def _largest_classes(samples: Samples, count: int) -> list[str]:
    sizes = np.bincount(samples.labels, minlength=len(samples.classes))
    ranked = sorted(zip(-sizes, samples.classes, strict=True))
    return sorted(name for _, name in ranked[:count])


def _within(samples: Samples, classes: list[str]) -> Samples:
    return samples.select(np.isin(samples.classes, classes)[samples.labels])
