"""Labelled samples with random access, whatever holds them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..io.decoding import decode
from ..io.jpeg import read_header
from .class_names import numbers_in, places_in
from .contents import content_digest, fingerprint
from .errors import DataError, UnlabelledError, reading

Part = Literal["train", "val", "test"]

_IMAGES_A_TASK = 256
_MOST_CLASSES = 1_000_000


class Store(ABC):
    """Images on disk, addressed by id: 0 to `len(labels) - 1`.

    A store holds arrays rather than lists of objects, whose reference counts would make each
    forked worker copy them. It can be sent to a spawned worker.

    Attributes:
        named: False if the data has labels but no class names; `classes` then spells the numbers.
        numbered: True if the labels are stored as numbers, and the names in a list beside them.
        takes_class_list: Whether a classes.txt would name its labels.
        shrunk_to: The short side to which packing shrank the larger images, if there were any.
        cropped: Whether the images are a model's crops already, so that no more should be cut off.
        readers: How many threads may call `read` at once.
    """

    path: Path
    classes: list[str]
    labels: np.ndarray
    named: bool = True
    numbered: bool = False
    takes_class_list: bool = False
    shrunk_to: int | None = None
    cropped: bool = False
    readers: int = 8

    @abstractmethod
    def read(self, id: int) -> bytes | np.ndarray:
        """An image file's bytes, or uint8 pixels `[H, W, 3]`."""

    @abstractmethod
    def locate(self, id: int) -> str:
        """Where an image is, for messages."""

    @abstractmethod
    def record(self, id: int) -> dict[str, Any]:
        """An image's "name" and any "boxes" and "fixations".

        Coordinates refer to an image of "size" (width, height), by default the stored one.
        """

    def name(self, id: int) -> str:
        """An image's original file name, relative to its data set."""
        return self.record(id)["name"]

    def annotation_counts(self) -> dict[str, int]:
        """The most "boxes" and "fixations" of any image, for those that the data has."""
        return {}

    def pixels(self, id: int) -> np.ndarray:
        """An image as uint8 `[H, W, 3 or 4]`, whose first three channels are RGB."""
        where = self.locate(id)
        with reading(where):
            data = self.read(id)
            return decode(data, where) if isinstance(data, bytes) else data

    def orientation(self, id: int) -> int:
        """How the original file stored a JPEG, as EXIF numbers it: 1 is upright."""
        data = self.read(id)
        header = read_header(data) if isinstance(data, bytes) else None
        return header.orientation if header else 1

    def digest(self, id: int) -> int:
        """One image's entry in `Samples.digests`."""
        return content_digest(self.read(id))

    def fingerprint(self, id: int) -> int:
        """One image's entry in `Samples.fingerprints`."""
        return fingerprint(self.read(id))

    @cached_property
    def known_fingerprints(self) -> np.ndarray:
        """Those that have been computed, by id; 0 for the others."""
        return np.zeros(len(self.labels), np.int64)

    def set_classes(self, names: list[str] | None) -> None:
        """Check `labels` against their names, or spell their numbers if they have none."""
        if not len(self.labels):
            raise DataError(f"{self.path} holds no samples.")
        limit = len(names) if names else _MOST_CLASSES
        if len(bad := np.flatnonzero((self.labels < 0) | (self.labels >= limit))):
            raise (UnlabelledError if self.labels.max() < 0 else DataError)(
                f"{self.locate(int(bad[0]))} has label {self.labels[bad[0]]}, "
                f"which is not from 0 to {limit - 1}."
            )
        self.named = names is not None
        self.classes = names or [str(label) for label in range(self.labels.max() + 1)]


class Derived(Store):
    """Something made of each of the `clean` store's images, under the same id, label and name."""

    def __init__(self, clean: Store) -> None:
        self.clean, self.path = clean, clean.path
        self.classes, self.labels, self.named = clean.classes, clean.labels, clean.named
        self.numbered, self.readers = clean.numbered, clean.readers

    def locate(self, id: int) -> str:
        return self.clean.locate(id)

    def record(self, id: int) -> dict[str, Any]:
        return {"name": self.clean.name(id)}

    def fingerprint(self, id: int) -> int:
        return self.clean.fingerprint(id)


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Labelled images in the form that `make_loader` takes, from `open_samples` or `load_splits`.

    It holds an index and no pixels. `len()` gives N, the number of images.

    Attributes:
        store: Where the images are.
        ids: int64 `[N]`, each image's position in the whole source. Packing, splitting and
            shuffling leave it unchanged.
        labels: int64 `[N]`, indices into `classes`.
        classes: Class names.
        part: "train", "val" or "test", by where the images came from; None for undivided data.
        drawn: Whether `load_splits` drew them from the training images, to validate on. A model
            that was trained on that whole part has seen them.
    """

    store: Store
    ids: np.ndarray
    labels: np.ndarray
    classes: list[str]
    part: Part | None = None
    drawn: bool = False

    @classmethod
    def of(cls, store: Store) -> "Samples":
        """Take every image of a store.

        Args:
            store: As in the `store` of other samples.
        """
        return cls(store, np.arange(len(store.labels)), store.labels, store.classes)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Samples({len(self)} images, {len(self.classes)} classes, {self.store.path})"

    def name(self, id: int) -> str:
        """The original file name of an image, relative to its data set.

        Args:
            id: One of `ids`, which is not its position among these samples.
        """
        return self.store.name(int(id))

    def select(self, positions: np.ndarray | slice) -> "Samples":
        """Take some of the samples. They keep their ids.

        Args:
            positions: Integers from 0 to N − 1, a slice, or a boolean mask `[N]`.
        """
        return replace(self, ids=self.ids[positions], labels=self.labels[positions])

    def spread(self, count: int) -> "Samples":
        """Take evenly spaced samples, since neighbours tend to share a class.

        Args:
            count: The most to take.
        """
        count = min(count, len(self))
        return self.select(np.arange(count) * len(self) // count)

    def with_classes(self, classes: Sequence[str]) -> "Samples":
        """Label the same images by another list of classes, such as a model's.

        Args:
            classes: Each image's new label is the place of its class's name among these. Classes
                that are only numbered keep their numbers, if there is one for each name.

        Raises:
            DataError: If a class is not among `classes`, or it is unclear which its number means.
            ValueError: If `classes` has a name twice.
        """
        own = self.classes
        if self.store.numbered and own == self.store.classes and not numbers_in(own):
            own = self._as_numbers_for(classes)
        labels = np.array(places_in(classes, own), np.int64)[self.labels]
        if unknown := [self.classes[label] for label in np.unique(self.labels[labels < 0])]:
            raise DataError(self._explain_mismatch(unknown, classes))
        return replace(self, labels=labels, classes=list(classes))

    def _as_numbers_for(self, classes: Sequence[str]) -> list[str]:
        """A model that was trained without the data's list of names knows its labels alone."""
        numbers = [str(label) for label in range(len(self.classes))]
        return numbers if list(classes) == numbers else self.classes

    def _explain_mismatch(self, unknown: list[str], classes: Sequence[str]) -> str:
        path, expected = self.store.path, f"{len(classes)} expected, such as {list(classes[:3])}"
        remedy = "Rename its classes, or give the model the data's names."
        if self.store.takes_class_list:
            remedy = "Put a classes.txt beside it, with the expected name of each label on a line."
        if (numbers := numbers_in(self.classes)) and not numbers_in(classes):
            return (
                f"{path} only numbers its classes, up to {max(numbers)}, which does not say which "
                f"they are of the {expected}. {remedy}"
            )
        return (
            f"{path} has classes, such as {unknown[:3]}, that are not among the {expected}. "
            f"{remedy}"
        )

    def digests(self) -> np.ndarray:
        """int64 `[N]`: a hash of all of each image's stored bytes. Nothing is decoded.

        An image that is altered as it is read has its clean image's, mixed with the settings.

        Raises:
            DataError: An image cannot be read.
        """
        return self._for_each(self._digest)

    def fingerprints(self) -> np.ndarray:
        """int64 `[N]`: a quick hash of each image's content, by which to know it again.

        It survives renaming, moving and packing. A file that cannot be read is known by its place.
        """
        known = self.store.known_fingerprints
        new = self.select(known[self.ids] == 0)
        known[new.ids] = new._for_each(self._fingerprint)
        return known[self.ids]

    def _digest(self, id: int) -> int:
        try:
            return self.store.digest(id)
        except Exception:
            with reading(self.store.locate(id)):  # which takes as long as a small image's hash
                raise

    def _fingerprint(self, id: int) -> int:
        try:
            return self.store.fingerprint(id)
        except (OSError, ValueError):  # Whoever needs its pixels will name it.
            return content_digest(ascii(self.store.locate(id)).encode())

    def _for_each(self, function: Callable[[int], int]) -> np.ndarray:
        def apply(ids: np.ndarray) -> np.ndarray:
            return np.array([function(id) for id in ids.tolist()], np.int64)

        tasks = np.split(self.ids, range(_IMAGES_A_TASK, len(self), _IMAGES_A_TASK))
        if self.store.readers == 1:
            return np.concatenate([apply(ids) for ids in tasks])
        with ThreadPoolExecutor(self.store.readers) as threads:
            return np.concatenate(list(threads.map(apply, tasks)))
