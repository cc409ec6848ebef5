"""Image files in one folder per class."""

import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .images import SUFFIXES
from .samples import DataError, Store

ANNOTATIONS = "annotations.json"


def is_visible(name: str) -> bool:
    """False for what systems and tools leave beside data: `.DS_Store`, `._*` and the like."""
    return not name.startswith(".") and name not in ("__MACOSX", "lost+found", "@eaDir")


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's visible subfolders and of its visible files."""
    with os.scandir(folder) as scan:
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


class Folder(Store):
    """Image files, given by their paths relative to `path` and the names of their classes."""

    def __init__(self, path: Path, names: Sequence[str], classes: Sequence[str]) -> None:
        self.path = path
        self.names = np.array([os.fsencode(name) for name in names])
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
        return Path(self.locate(id)).read_bytes()

    def locate(self, id: int) -> str:
        return f"{self.path}/{os.fsdecode(self.names[id])}"

    def record(self, id: int) -> dict[str, Any]:
        name = os.fsdecode(self.names[id])
        return {**self._annotations.get(name, {}), "name": name}

    @cached_property
    def _annotations(self) -> dict[str, dict[str, Any]]:
        file = self.path / ANNOTATIONS
        return json.loads(file.read_bytes()) if file.exists() else {}
