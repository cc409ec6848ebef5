"""Image files in one folder per class."""

import json
import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ...io.images import SUFFIXES, is_visible
from ..annotations import checked, read_entries, update_counts
from ..class_names import composed
from ..contents import fingerprint_in_pieces
from ..errors import DataError, reading
from ..samples import Store

_ANNOTATIONS = "annotations.json"
DISTORTION_MANIFEST = "distortion.json"
DISTORTION_FINGERPRINTS = "fingerprints.npy"


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's visible subfolders and of its visible files."""
    folders: list[str] = []
    files: list[str] = []
    with reading(folder), os.scandir(folder) as scan:
        for entry in scan:
            if is_visible(entry.name):
                (folders if entry.is_dir() else files).append(entry.name)
    return sorted(folders), sorted(files)


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def only_images(files: Sequence[str]) -> list[str]:
    return list(filter(is_image, files))


def holds_images(folder: Path) -> bool:
    return any(only_images(files) for _, files in _walk(folder, ""))


def _walk(
    root: Path, prefix: str, above: frozenset[Path] = frozenset()
) -> Iterator[tuple[str, list[str]]]:
    """Each folder from `prefix` down, with its files. Links are followed, but not in circles."""
    if (real := (root / prefix).resolve()) not in above:
        folders, files = list_folder(root / prefix)
        yield prefix, files
        for folder in folders:
            yield from _walk(root, posixpath.join(prefix, folder), above | {real})


def _require_live_links(folder: Path, files: list[str]) -> None:
    """A dead link that is not named as an image may have led to a whole folder of them."""
    for link in (folder / name for name in files):
        if not link.exists():
            raise dead_link(link)


def dead_link(link: Path) -> DataError:
    return DataError(f"{link} is a link to {link.readlink()}, which does not exist.")


class _Annotations(NamedTuple):
    text: bytes  # each image's JSON, end to end
    bounds: np.ndarray
    counts: dict[str, int]


class Folder(Store):
    """Image files, given by their paths relative to `root` and the names of their classes.

    Attributes:
        empty_folders: Those beside the class folders that hold no image.
        other_files: How many files in the class folders are not named as images, by suffix.
    """

    def __init__(self, root: Path, names: Sequence[str], classes: Sequence[str]) -> None:
        self.path = self.root = root
        self.cropped = (root / DISTORTION_MANIFEST).exists()
        self.names = np.array([os.fsencode(name) for name in names])
        spelled = {name: composed(name) for name in set(classes)}
        self.classes = sorted(set(spelled.values()))
        index = {name: label for label, name in enumerate(self.classes)}
        labels = {name: index[spelling] for name, spelling in spelled.items()}
        self.labels = np.fromiter(map(labels.__getitem__, classes), np.int64)
        self.empty_folders: list[str] = []
        self.other_files = Counter[str]()

    @classmethod
    def by_class(cls, path: Path) -> "Folder":
        """List class folders in the order of torchvision's `ImageFolder`."""
        folders, files = list_folder(path)
        if loose := only_images(files):
            raise DataError(
                f"{path / loose[0]} has no class: put it in a folder named for one, or list it in "
                "a table of paths and labels."
            )
        _require_live_links(path, files)
        names, classes, others = [], [], Counter[str]()
        top = frozenset([path.resolve()])
        for prefix, files in (step for folder in folders for step in _walk(path, folder, top)):
            images = only_images(files)
            names += [f"{prefix}/{name}" for name in images]
            classes += [prefix.partition("/")[0]] * len(images)
            _require_live_links(path / prefix, rest := sorted(set(files).difference(images)))
            others.update(posixpath.splitext(name)[1].lower() for name in rest)
        if not names:
            raise DataError(
                f"{path} holds no class folders of images, and no table, shards, parquet or FFCV "
                "files."
            )
        store = cls(path, names, classes)
        store.empty_folders = sorted(set(folders).difference(classes))
        store.other_files = others
        return store

    @classmethod
    def labelled_as(cls, other: Store, root: Path, names: Sequence[str]) -> "Folder":
        """The files that another store only names."""
        store = cls(root, names, [""])
        store.path, store.labels, store.classes = other.path, other.labels, other.classes
        store.named, store.numbered = other.named, other.numbered
        return store

    def read(self, id: int) -> bytes:
        # Building a Path takes as long as decoding a small image.
        with open(self.locate(id), "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    def fingerprint(self, id: int) -> int:
        if self.cropped and (original := self._original_fingerprint(id)):
            return original
        descriptor = os.open(self.locate(id), os.O_RDONLY)
        try:
            read = partial(os.pread, descriptor)
            return fingerprint_in_pieces(read, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)

    def _original_fingerprint(self, id: int) -> int:
        """A distorted copy of a training image is not held out. Its name begins with its id."""
        number = posixpath.basename(self.name(id)).partition("_")[0]
        return self._originals.get(int(number), 0) if number.isdecimal() else 0

    @cached_property
    def _originals(self) -> dict[int, int]:
        file = self.root / DISTORTION_FINGERPRINTS
        return dict(np.load(file, allow_pickle=False).tolist()) if file.exists() else {}

    def name(self, id: int) -> str:
        return os.fsdecode(self.names[id])

    def locate(self, id: int) -> str:
        name = self.name(id)
        return name if name.startswith("/") else f"{self.root}/{name}"

    def record(self, id: int) -> dict[str, Any]:
        text, bounds, _ = self._annotations
        record = json.loads(text[bounds[id] : bounds[id + 1]] or "{}")
        return {**record, "name": os.fsdecode(self.names[id])}

    def annotation_counts(self) -> dict[str, int]:
        return self._annotations.counts

    @cached_property
    def _annotations(self) -> _Annotations:
        texts = [b""] * len(self.names)
        counts: dict[str, int] = {}
        if (file := self.root / _ANNOTATIONS).exists():
            ids = {composed(os.fsdecode(name)): id for id, name in enumerate(self.names)}
            with reading(file):
                entries = read_entries(file)
            for key, entry in entries.items():
                name = composed(str(PurePosixPath(key.replace("\\", "/"))))
                if name not in ids:
                    if self.path != self.root:  # A table may list only some of the images.
                        continue
                    raise DataError(f"{file} lists {key!r}, which is no image in {self.path}.")
                if texts[ids[name]]:
                    raise DataError(f"{file} lists {name} twice, the second time as {key!r}.")
                with reading(f"{key!r} in {file}"):
                    record = checked(entry)
                update_counts(counts, record)
                texts[ids[name]] = json.dumps(record).encode()
        return _Annotations(b"".join(texts), np.cumsum([0, *map(len, texts)]), counts)
