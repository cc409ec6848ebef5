"""Labelled samples with random access, whatever holds them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .images import DECODE_ERRORS, decode


class DataError(ValueError):
    """Data on disk is missing, damaged or ambiguous. The message names the file."""


class Store(ABC):
    """Images on disk, addressed by id: 0 to `len(labels) - 1`.

    A store holds arrays rather than lists of objects, whose reference counts would make each
    forked worker copy them, and no open file, so that it can be sent to a spawned worker.
    """

    path: Path
    classes: list[str]
    labels: np.ndarray
    shrunk_to: int | None = None
    """The short side to which packing shrank the larger images."""

    @abstractmethod
    def read(self, id: int) -> bytes | np.ndarray:
        """An image file's bytes, or uint8 pixels `[H, W, 3]`."""

    @abstractmethod
    def locate(self, id: int) -> str:
        """Where an image is, for error messages."""

    @abstractmethod
    def record(self, id: int) -> dict[str, Any]:
        """An image's "name" and any "boxes" and "fixations".

        Coordinates refer to an image of "size" (width, height), by default the stored one.
        """

    def pixels(self, id: int) -> np.ndarray:
        """An image as uint8 RGB `[H, W, 3]`."""
        try:
            data = self.read(id)
            return decode(data) if isinstance(data, bytes) else data
        except DECODE_ERRORS as error:
            raise DataError(f"Cannot read {self.locate(id)}: {error}") from error


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """A selection of a store's images, in the form that `make_loader` takes.

    Attributes:
        store: Where the images are.
        ids: int64 `[N]`, each image's position in the whole source. Packing, splitting and
            shuffling leave it unchanged.
        labels: int64 `[N]`, indices into `classes`.
        classes: Class names.
    """

    store: Store
    ids: np.ndarray
    labels: np.ndarray
    classes: list[str]

    @classmethod
    def of(cls, store: Store) -> "Samples":
        """Every image of a store."""
        return cls(store, np.arange(len(store.labels)), store.labels, store.classes)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Samples({len(self)} images of {len(self.classes)} classes in {self.store.path})"

    def name(self, id: int) -> str:
        """The original file name, relative to its data set, of the sample with this id."""
        return self.store.record(int(id))["name"]

    def select(self, positions: np.ndarray | slice) -> "Samples":
        """The samples at these positions, or under this mask."""
        return replace(self, ids=self.ids[positions], labels=self.labels[positions])

    def with_classes(self, classes: Sequence[str]) -> "Samples":
        """The same samples, labelled by where their class names stand in `classes`."""
        index = {name: label for label, name in enumerate(classes)}
        if len(index) != len(classes):
            raise ValueError("The list of classes has a name twice.")
        labels = np.array([index.get(name, -1) for name in self.classes])[self.labels]
        if unknown := [self.classes[label] for label in np.unique(self.labels[labels < 0])]:
            raise DataError(
                f"{self.store.path} has {len(unknown)} classes, such as {unknown[:3]}, that are "
                f"not among the {len(classes)} expected, such as {list(classes[:3])}."
            )
        return replace(self, labels=labels, classes=list(classes))


class Joined(Store):
    """Two sets of samples with the same classes, numbered one after the other."""

    def __init__(self, first: Samples, second: Samples) -> None:
        self.first, self.second = first, second
        self.path, self.classes = first.store.path.parent, first.classes
        self.labels = np.concatenate([first.labels, second.labels])
        self.shrunk_to = first.store.shrunk_to or second.store.shrunk_to

    def _find(self, id: int) -> tuple[Store, int]:
        if id < len(self.first):
            return self.first.store, int(self.first.ids[id])
        return self.second.store, int(self.second.ids[id - len(self.first)])

    def read(self, id: int) -> bytes | np.ndarray:
        store, id = self._find(id)
        return store.read(id)

    def locate(self, id: int) -> str:
        store, id = self._find(id)
        return store.locate(id)

    def record(self, id: int) -> dict[str, Any]:
        store, id = self._find(id)
        return store.record(id)
