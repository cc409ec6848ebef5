"""FFCV files.

FFCV lays the file out and parses its tables. The images then take the same path as every other
format's, because FFCV's own pipeline cannot be seeded, pads ranks with duplicates, and returns
wrong pixels for a damaged JPEG.
"""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.extras import require
from ..errors import DataError, reading
from ..samples import Samples
from .packed import NO_CHECKSUM, ROW, Encoded, Header, Index, Packed, checksum

SUFFIXES = (".ffcv", ".beton")
_MODES = {"jpg": 0, "raw": 1}
_OWN_FIELDS = ["image", "label", "checksum", "record"]
_LARGEST_SIDE = 2**16 - 1
_VERSION_BYTES = b"\2\0"


class PageTooSmallError(DataError):
    """An image does not fit a page of the FFCV file."""


def write_ffcv(
    file: Path, samples: Iterable[Encoded], header: Header, count: int, page_size: int
) -> None:
    """Write `count` samples in the order of their ids. `header` goes into the last one's record.

    This drives FFCV's writer from one process, because its own workers hang on any error.
    """
    ffcv = require("ffcv", "ffcv")
    image = ffcv.fields.RGBImageField()
    image.encode = _store_image  # A subclass would make the file unreadable to plain FFCV.
    kinds = [image, ffcv.fields.IntField(), ffcv.fields.IntField(), ffcv.fields.JSONField()]
    fields = dict(zip(_OWN_FIELDS, kinds, strict=True))
    writer = ffcv.DatasetWriter(str(file), fields, page_size)
    writer.num_samples = count
    writer.prepare()
    try:
        table = np.zeros(count, writer.metadata_type)
        allocator = ffcv.writer.MemoryAllocator(str(file), writer.data_region_start, page_size)
        with allocator:
            for sample in samples:
                if len(sample.data) > page_size * 0.9 or (
                    max(sample.width, sample.height) > _LARGEST_SIDE
                ):
                    name = sample.record["name"]
                    raise PageTooSmallError(f"{name} is too large for an FFCV file.")
                record = sample.record | (
                    {"pack": asdict(header)} if sample.id == count - 1 else {}
                )
                values = sample, sample.label, checksum(sample.data, sample.label), record
                ffcv.writer.handle_sample(
                    values, sample.id, table.dtype.names, table, allocator, fields
                )
        writer.metadata_sm.buf[: table.nbytes] = table.tobytes()
        writer.finalize(allocator.allocations)
    finally:
        writer.metadata_sm.close()
        writer.metadata_sm.unlink()
    open_ffcv(file)  # `finalize` swallows errors.


def _store_image(destination: np.ndarray, sample: Encoded, malloc: Callable) -> None:
    destination["mode"] = _MODES[sample.format]
    destination["width"], destination["height"] = sample.width, sample.height
    destination["data_ptr"], memory = malloc(len(sample.data))
    memory[:] = np.frombuffer(sample.data, np.uint8)


def starts_as_ffcv(file: Path) -> bool:
    with reading(file), file.open("rb") as stream:
        return stream.read(2) == _VERSION_BYTES


def open_ffcv(file: Path) -> Samples:
    """Index a file of `write_ffcv`, or any FFCV file with an image field and an integer label."""
    ffcv = require("ffcv", "ffcv")
    with reading(f"{file} as an FFCV file"):
        reader = ffcv.reader.Reader(str(file))
        table = reader.metadata
        columns = {name: table[f"f{number}"] for number, name in enumerate(reader.field_names)}
        images = columns[_field(reader, ffcv.fields.RGBImageField, "image")]
        labels = columns[_field(reader, ffcv.fields.IntField, "label")]
        blocks = np.sort(reader.alloc_table, order="ptr")
        own = reader.field_names == _OWN_FIELDS
        pointers = [images["data_ptr"], *([columns["record"]["ptr"]] if own else [])]
        if len(table) < reader.num_samples or not np.isin(pointers, blocks["ptr"]).all():
            raise ValueError("it is cut short or damaged")

        rows = np.zeros(len(table), ROW)
        rows["label"] = labels.clip(-1, np.iinfo(np.int32).max)
        rows["checksum"] = columns["checksum"] if own else NO_CHECKSUM
        rows["raw_width"] = np.where(images["mode"] == _MODES["raw"], images["width"], 0)
        for column, pointer in zip(("image", "record"), pointers, strict=False):
            block = blocks[np.searchsorted(blocks["ptr"], pointer, side="right") - 1]
            rows[column] = np.stack([block["ptr"], block["size"]], axis=1)
        header = Header()
        if own:
            header = Header.parse(Packed([file], Index(rows, header)).record(len(rows) - 1)["pack"])
        return replace(Samples.of(Packed([file], Index(rows, header))), part=header.part)


def _field(reader: Any, kind: type, name: str) -> str:
    """The field of this kind that has the usual name, or else the only one."""
    names = [key for key, handler in reader.handlers.items() if isinstance(handler, kind)]
    if name not in names and len(names) != 1:
        raise ValueError(f"it needs one {kind.__name__}, or one named {name!r}, and has {names}")
    return name if name in names else names[0]
