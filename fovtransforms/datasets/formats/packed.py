"""Samples inside large files, read by offset. WebDataset shards and FFCV files share this."""

import json
import os
import weakref
import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, reading
from ..samples import Store

VERSION = 1
NO_CHECKSUM = -1
ROW = np.dtype(
    [
        ("file", "<i4"),
        ("label", "<i4"),
        ("checksum", "<i8"),
        ("image", "<i8", 2),  # offset and length
        ("record", "<i8", 2),  # likewise, of its JSON; length 0 if it has none
        ("raw_width", "<i4"),  # 0 if the image is a file rather than bare RGB pixels
    ]
)
_MOST_CLASSES = 1_000_000
_MOST_OPEN_FILES = 256


@dataclass
class Header:
    """What a pack says about itself. Other tools' files get the defaults."""

    classes: list[str] | None = None
    shrunk_to: int | None = None
    annotation_counts: dict[str, int] = field(default_factory=dict)
    version: int = VERSION

    @classmethod
    def parse(cls, values: dict[str, Any]) -> "Header":
        if values["version"] > VERSION:
            raise ValueError(f"its format version is {values['version']}; upgrade fovtransforms")
        return cls(**values)


class Encoded(NamedTuple):
    """A sample on its way into a pack. `format` is "jpg", "png" or "raw"."""

    id: int
    label: int
    data: bytes
    format: str
    width: int
    height: int
    record: dict[str, Any]


def checksum(data: bytes, label: int) -> int:
    """The CRC-32 of an image, started from its label so that it guards both."""
    return zlib.crc32(data, label)


class _OpenFile:
    """Closes once no thread reads it any more."""

    def __init__(self, file: Path) -> None:
        self.descriptor = os.open(file, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)


class _OpenFiles:
    """Keeps files open, since opening is slow on network file systems. Reads survive a fork."""

    def __init__(self) -> None:
        self.open = lru_cache(_MOST_OPEN_FILES)(_OpenFile)

    def __reduce__(self) -> tuple:
        return type(self), ()

    def read(self, file: Path, offset: int, length: int) -> bytes:
        opened = self.open(file)
        data = os.pread(opened.descriptor, length, offset)
        if len(data) < length:
            raise ValueError("the file is cut short")
        return data


class Packed(Store):
    """Samples in `files`, found through a table of `ROW`s in the order of their ids."""

    def __init__(self, files: list[Path], rows: np.ndarray, header: Header) -> None:
        self.path = files[0] if len(files) == 1 else files[0].parent
        self.files, self.rows, self.header = files, rows, header
        if not len(rows):
            raise DataError(f"{self.path} holds no samples.")
        self.labels = rows["label"].astype(np.int64)
        self.named, self.shrunk_to = header.classes is not None, header.shrunk_to
        self.numbered = not self.named
        limit = len(header.classes) if header.classes else _MOST_CLASSES
        if len(bad := np.flatnonzero((self.labels < 0) | (self.labels >= limit))):
            raise DataError(
                f"{self.locate(int(bad[0]))} has label {self.labels[bad[0]]}, "
                f"which is not from 0 to {limit - 1}."
            )
        self.classes = header.classes or [str(label) for label in range(self.labels.max() + 1)]
        self._open = _OpenFiles()

    def _bytes(self, id: int, column: str) -> bytes:
        row = self.rows[id]
        return self._open.read(self.files[row["file"]], *row[column].tolist())

    def read(self, id: int) -> bytes | np.ndarray:
        data, row = self._bytes(id, "image"), self.rows[id]
        if row["checksum"] != NO_CHECKSUM and row["checksum"] != checksum(data, int(row["label"])):
            raise ValueError("it does not match its checksum, so the file is damaged")
        if row["raw_width"]:
            return np.frombuffer(bytearray(data), np.uint8).reshape(-1, row["raw_width"], 3)
        return data

    def locate(self, id: int) -> str:
        return f"sample {id} in {self.files[self.rows[id]['file']]}"

    def record(self, id: int) -> dict[str, Any]:
        with reading(self.locate(id)):
            record = json.loads(self._bytes(id, "record").rstrip(b"\0") or "{}")
            return {"name": str(id), **record}

    def annotation_counts(self) -> dict[str, int]:
        return self.header.annotation_counts
