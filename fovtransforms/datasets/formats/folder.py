"""Image files in one folder per class."""

import json
import os
from collections.abc import Sequence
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


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's visible subfolders and of its visible files."""
    with reading(folder), os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan if is_visible(entry.name))
    folders = [name for name, is_folder in entries if is_folder]
    return folders, [name for name, is_folder in entries if not is_folder]


def only_images(files: Sequence[str]) -> list[str]:
    return [name for name in files if name.lower().endswith(SUFFIXES)]


def _images_below(root: Path, prefix: str) -> list[str]:
    folders, files = list_folder(root / prefix)
    names = [f"{prefix}/{name}" for name in only_images(files)]
    for folder in folders:
        names += _images_below(root, f"{prefix}/{folder}")
    return names


class _Annotations(NamedTuple):
    text: bytes  # each image's JSON, end to end
    bounds: np.ndarray
    counts: dict[str, int]


class Folder(Store):
    """Image files, given by their paths relative to `path` and the names of their classes."""

    def __init__(self, path: Path, names: Sequence[str], classes: Sequence[str]) -> None:
        self.path, self.cropped = path, (path / DISTORTION_MANIFEST).exists()
        self.names = np.array([os.fsencode(name) for name in names])
        classes = [composed(name) for name in classes]
        self.classes = sorted(set(classes))
        index = {name: label for label, name in enumerate(self.classes)}
        self.labels = np.array([index[name] for name in classes])

    @classmethod
    def by_class(cls, path: Path) -> "Folder":
        """List class folders in the order of torchvision's `ImageFolder`."""
        folders, files = list_folder(path)
        if loose := only_images(files):
            raise DataError(f"{path / loose[0]} has no class: put it in a folder named for one.")
        names = [name for folder in folders for name in _images_below(path, folder)]
        if not names:
            raise DataError(f"{path} holds no class folders of images, shards or FFCV files.")
        return cls(path, names, [name.partition("/")[0] for name in names])

    def read(self, id: int) -> bytes:
        # Building a Path takes as long as decoding a small image.
        with open(self.locate(id), "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    def fingerprint(self, id: int) -> int:
        descriptor = os.open(self.locate(id), os.O_RDONLY)
        try:
            read = partial(os.pread, descriptor)
            return fingerprint_in_pieces(read, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)

    def name(self, id: int) -> str:
        return os.fsdecode(self.names[id])

    def locate(self, id: int) -> str:
        return f"{self.path}/{os.fsdecode(self.names[id])}"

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
        if (file := self.path / _ANNOTATIONS).exists():
            ids = {composed(os.fsdecode(name)): id for id, name in enumerate(self.names)}
            with reading(file):
                entries = read_entries(file)
            for key, entry in entries.items():
                name = composed(str(PurePosixPath(key.replace("\\", "/"))))
                if name not in ids:
                    raise DataError(f"{file} lists {key!r}, which is no image in {self.path}.")
                with reading(f"{key!r} in {file}"):
                    record = checked(entry)
                update_counts(counts, record)
                texts[ids[name]] = json.dumps(record).encode()
        return _Annotations(b"".join(texts), np.cumsum([0, *map(len, texts)]), counts)
