"""Labelled samples with random access, whatever holds them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .errors import DataError, reading
from .images import decode


class Store(ABC):
    """Images on disk, addressed by id: 0 to `len(labels) - 1`.

    A store holds arrays rather than lists of objects, whose reference counts would make each
    forked worker copy them. It can be sent to a spawned worker.

    Attributes:
        named: False if the data has labels but no class names; `classes` then spells the numbers.
        shrunk_to: The short side to which packing shrank the larger images, if there were any.
        cropped: Whether the images are a model's crops already, so that no more should be cut off.
    """

    path: Path
    classes: list[str]
    labels: np.ndarray
    named: bool = True
    shrunk_to: int | None = None
    cropped: bool = False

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

    def annotation_counts(self) -> dict[str, int]:
        """The most "boxes" and "fixations" of any image, for those that the data has."""
        return {}

    def pixels(self, id: int) -> np.ndarray:
        """An image as uint8 `[H, W, 3 or 4]`, whose first three channels are RGB."""
        where = self.locate(id)
        with reading(where):
            data = self.read(id)
            return decode(data, where) if isinstance(data, bytes) else data


class Derived(Store):
    """Something made of each of the `clean` store's images, under the same id, label and name."""

    def __init__(self, clean: Store) -> None:
        self.clean, self.path = clean, clean.path
        self.classes, self.labels, self.named = clean.classes, clean.labels, clean.named

    def locate(self, id: int) -> str:
        return self.clean.locate(id)

    def record(self, id: int) -> dict[str, Any]:
        return {"name": self.clean.record(id)["name"]}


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
        return f"Samples({len(self)} images, {len(self.classes)} classes, {self.store.path})"

    def name(self, id: int) -> str:
        """The original file name, relative to its data set, of the sample with this id."""
        return self.store.record(int(id))["name"]

    def select(self, positions: np.ndarray | slice) -> "Samples":
        """The samples at these positions, or under this mask."""
        return replace(self, ids=self.ids[positions], labels=self.labels[positions])

    def spread(self, count: int) -> "Samples":
        """At most `count` samples, evenly spaced, since neighbours tend to share a class."""
        count = min(count, len(self))
        return self.select(np.arange(count) * len(self) // count)

    def with_classes(self, classes: Sequence[str]) -> "Samples":
        """The same samples, labelled by where their class names stand in `classes`.

        Data without class names keeps its labels.
        """
        index = {name: label for label, name in enumerate(classes)}
        if len(index) != len(classes):
            raise ValueError("The list of classes has a name twice.")
        if not self.store.named and index.keys().isdisjoint(self.classes):
            index = {str(label): label for label in range(len(classes))}
        labels = np.array([index.get(name, -1) for name in self.classes])[self.labels]
        if unknown := [self.classes[label] for label in np.unique(self.labels[labels < 0])]:
            raise DataError(
                f"{self.store.path} has classes, such as {unknown[:3]}, that are not among the "
                f"{len(classes)} expected, such as {list(classes[:3])}."
            )
        return replace(self, labels=labels, classes=list(classes))


class Joined(Store):
    """Two sets of samples with the same classes, numbered one after the other."""

    def __init__(self, first: Samples, second: Samples) -> None:
        self.first, self.second = first, second
        self.path, self.classes = first.store.path.parent, first.classes
        self.labels = np.concatenate([first.labels, second.labels])
        self.named = first.store.named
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

    def annotation_counts(self) -> dict[str, int]:
        first, second = self.first.store.annotation_counts(), self.second.store.annotation_counts()
        return {field: max(first.get(field, 0), second.get(field, 0)) for field in first | second}
