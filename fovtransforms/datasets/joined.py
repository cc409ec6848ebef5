"""Two sets of samples as one."""

from typing import Any

import numpy as np

from .samples import Samples, Store


class Joined(Store):
    """Two sets of samples with the same classes, numbered one after the other."""

    def __init__(self, first: Samples, second: Samples) -> None:
        self.first, self.second = first, second
        self.path, self.classes = first.store.path.parent, first.classes
        self.labels = np.concatenate([first.labels, second.labels])
        self.named = first.store.named
        self.readers = min(first.store.readers, second.store.readers)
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

    def fingerprint(self, id: int) -> int:
        store, id = self._find(id)
        return store.fingerprint(id)

    def orientation(self, id: int) -> int:
        store, id = self._find(id)
        return store.orientation(id)

    def annotation_counts(self) -> dict[str, int]:
        first, second = self.first.store.annotation_counts(), self.second.store.annotation_counts()
        return {field: max(first.get(field, 0), second.get(field, 0)) for field in first | second}
