"""Samples inside large files, read by offset. WebDataset shards and FFCV files share this."""

import json
import os
import re
import resource
import weakref
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ..._utils.atomic_files import replacing
from ..errors import reading
from ..samples import Part, Store

VERSION = 2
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
_MOST_OPEN_FILES = 256
_COLUMNS = "names", "digests", "fingerprints"
_DISTORTED_NAME = re.compile(r"[^/]+/0\d{7}_.*\.png")


@dataclass
class Header:
    """What a pack says about itself. Other tools' files get the defaults."""

    classes: list[str] | None = None
    shrunk_to: int | None = None
    annotation_counts: dict[str, int] = field(default_factory=dict)
    version: int = 0
    cropped: bool = False
    part: Part | None = None

    @classmethod
    def parse(cls, values: dict[str, Any]) -> "Header":
        if values["version"] > VERSION:
            raise ValueError(f"its format version is {values['version']}; upgrade fovtransforms")
        return cls(**values)


@dataclass
class Index:
    """Where the samples of some files are, in the order of their ids.

    Attributes:
        rows: A `ROW` for each sample.
        names: Each one's file name as UTF-8; empty for none.
        digests, fingerprints: As in `Samples`, if they are known without reading the images.
        sizes: The bytes of each file, by its name.
    """

    rows: np.ndarray
    header: Header
    names: np.ndarray | None = None
    digests: np.ndarray | None = None
    fingerprints: np.ndarray | None = None
    sizes: dict[str, int] = field(default_factory=dict)

    @classmethod
    def join(cls, indexes: Sequence["Index"]) -> "Index":
        """One index from those of several files, whose rows have their files' numbers."""
        joined = cls(np.concatenate([index.rows for index in indexes]), Header())
        counts = joined.header.annotation_counts
        for index in indexes:
            joined.sizes |= index.sizes
            for kind, count in index.header.annotation_counts.items():
                counts[kind] = max(counts.get(kind, 0), count)
        for name in _COLUMNS:
            columns = [getattr(index, name) for index in indexes]
            if all(column is not None for column in columns):
                setattr(joined, name, np.concatenate(columns))
        return joined

    def select(self, positions: np.ndarray) -> "Index":
        return replace(
            self, rows=self.rows[positions], **{k: v[positions] for k, v in self._columns()}
        )

    def _columns(self) -> list[tuple[str, np.ndarray]]:
        return [(name, array) for name in _COLUMNS if (array := getattr(self, name)) is not None]

    @classmethod
    def load(cls, stream: IO[bytes], where: object) -> "Index":
        with reading(where):
            arrays = np.lib.npyio.NpzFile(stream, allow_pickle=False)
            about = json.loads(arrays["about"].item())
            header = Header.parse(about["header"])
            sizes = {Path(name).name: size for name, size in about["shards"].items()}
            columns = {name: arrays.get(name) for name in _COLUMNS}
            return cls(arrays["rows"], header, **columns, sizes=sizes)

    def save(self, file: Path) -> None:
        about = json.dumps({"header": asdict(self.header), "shards": self.sizes})
        arrays: dict[str, Any] = {"about": about, "rows": self.rows, **dict(self._columns())}
        with replacing(file) as partial, partial.open("wb") as stream:
            np.savez(stream, **arrays)


def name_column(names: Iterable[str]) -> np.ndarray:
    return np.array([name.encode(errors="surrogateescape") for name in names], "S")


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
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)  # only 256 on macOS
        self.open = lru_cache(min(_MOST_OPEN_FILES, allowed // 4))(_OpenFile)

    def __reduce__(self) -> tuple:
        return type(self), ()

    def read(self, file: Path, offset: int, length: int) -> bytes:
        opened = self.open(file)
        data = os.pread(opened.descriptor, length, offset)
        if len(data) < length:
            raise ValueError("the file is cut short")
        return data


class Packed(Store):
    """Samples in `files`, or in their seekable `copies`, found through an index."""

    def __init__(self, files: list[Path], index: Index, copies: list[Path] | None = None) -> None:
        self.path = files[0] if len(files) == 1 else files[0].parent
        self.files, self.copies, self._open = files, copies or files, _OpenFiles()
        self.index, self.rows, self.header = index, index.rows, index.header
        self.labels = self.rows["label"].astype(np.int64)
        self.set_classes(self.header.classes)
        self.numbered = not (self.header.version and self.named)
        self.shrunk_to = self.header.shrunk_to

    @cached_property
    def cropped(self) -> bool:  # type: ignore[override]
        """Version 1 did not say so, but a distorted set shows in its names and square images."""
        if self.header.version != 1:
            return self.header.cropped
        record = self.record(self._readable_id())
        return bool(_DISTORTED_NAME.fullmatch(record["name"])) and len({*record["size"]}) == 1

    def _readable_id(self) -> int:
        return 0

    def _bytes(self, id: int, column: str) -> bytes:
        spans, file = self.rows[column], self.copies[self.rows["file"].item(id)]
        return self._open.read(file, spans.item(id, 0), spans.item(id, 1))

    def read(self, id: int) -> bytes | np.ndarray:
        data, expected = self._bytes(id, "image"), self.rows["checksum"].item(id)
        if expected != NO_CHECKSUM and expected != checksum(data, self.rows["label"].item(id)):
            raise ValueError("it does not match its checksum, so the file is damaged")
        if width := self.rows["raw_width"].item(id):
            return np.frombuffer(bytearray(data), np.uint8).reshape(-1, width, 3)
        return data

    def locate(self, id: int) -> str:
        file, names = self.files[self.rows["file"].item(id)], self.index.names
        name = f" ({self.name(id)})" if names is not None and names[id] else ""
        return f"sample {id} in {file}{name}"

    def name(self, id: int) -> str:
        if self.index.names is None:
            return self.record(id)["name"]
        return self.index.names[id].decode(errors="surrogateescape") or str(id)

    def record(self, id: int) -> dict[str, Any]:
        with reading(self.locate(id)):
            text = self._bytes(id, "record").rstrip(b"\0") if self.rows[id]["record"][1] else b"{}"
            record = {"name": str(id), **json.loads(text)}
        return record if self.index.names is None else record | {"name": self.name(id)}

    def digest(self, id: int) -> int:
        digests = self.index.digests
        return super().digest(id) if digests is None else int(digests[id])

    def fingerprint(self, id: int) -> int:
        if self.index.fingerprints is not None:
            return int(self.index.fingerprints[id])
        # Our records keep that of the original, which may since have been shrunk.
        original = self.record(id).get("fingerprint") if self.header.version else None
        return original or super().fingerprint(id)

    def orientation(self, id: int) -> int:
        original = self.record(id).get("orientation") if self.header.version else None
        return original or super().orientation(id)

    def annotation_counts(self) -> dict[str, int]:
        return self.header.annotation_counts
