"""Parquet files of images and labels, as Hugging Face writes them.

Parquet is read a compressed page at a time, which makes a random read cost a hundred images. So
each file's images are copied out once, a few at a time, and then read by offset.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._utils.extras import require
from ..errors import DataError, reading
from ..samples import Samples
from .cache import indexed
from .columns import IMAGE_COLUMNS, arrow_labels, choose_column, choose_label_column
from .folder import Folder
from .packed import NO_CHECKSUM, ROW, Header, Index, Packed, name_column

SUFFIXES = (".parquet",)
_ROWS_AT_ONCE = 64


class _Columns(NamedTuple):
    image: str
    label: str
    classes: list[str] | None


def open_parquet(files: list[Path]) -> Samples:
    """The rows of these files, in order. An image is given by its bytes, or else by its path."""
    tables, columns = [], None
    for file in files:
        with reading(f"{file} as parquet"), _open(file) as reader:
            found = _columns(reader, file)
            columns = columns or found
            if found != columns:
                raise ValueError(f"its columns or classes are not those of {files[0].name}")
            tables.append(reader.read([columns.label], use_threads=False))
    assert columns is not None
    with reading(f"the labels of {files[0]}"):
        column = require("pyarrow", "parquet").concat_tables(tables)[0]
        labels, classes = arrow_labels(column, columns.classes)
        copies, index = indexed(files, _copy_images)
    assert index.names is not None
    index.rows["label"], index.header.classes = labels.clip(-1, 2**31 - 1), classes
    store = Packed(files, index, copies)
    store.numbered = columns.classes is not None or classes is None
    if index.rows["image"][:, 1].any():
        return Samples.of(store)
    paths = [name.decode() for name in index.names]
    if not all(paths):
        raise DataError(f"The column {columns.image!r} of {files[0]} holds no images.")
    return Samples.of(Folder.labelled_as(store, files[0].parent, paths))


def _open(file: Path) -> Any:
    parquet = require("pyarrow.parquet", "parquet")
    # Left to itself, pyarrow would hold whole columns, and read some names as URLs.
    stream = require("pyarrow", "parquet").OSFile(str(file))
    return parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)


def _columns(reader: Any, file: Path) -> _Columns:
    schema = reader.schema_arrow
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    kinds = {name: kind.get("_type") for name, kind in features.items() if isinstance(kind, dict)}
    binary = [field.name for field in schema if "binary" in str(field.type)]
    images = [name for name in kinds if kinds[name] == "Image"] or binary
    if not (image := choose_column(schema.names, IMAGE_COLUMNS, images)):
        raise ValueError(f'it has no column of images: rename one of {schema.names} "image"')
    others = [name for name in schema.names if name != image]
    label = choose_label_column(others, [n for n in kinds if kinds[n] == "ClassLabel"], file)
    return _Columns(image, label, features[label].get("names") if label in kinds else None)


def _copy_images(file: Path, copy: Path) -> Index:
    with reading(f"{file} as parquet"), _open(file) as reader, copy.open("wb") as images:
        lengths, names = [], []
        for data, paths in _batches(reader, _columns(reader, file).image):
            lengths.append(np.array([images.write(image or b"") for image in data], np.int64))
            names.append(name_column(path or "" for path in paths))
    length = np.concatenate([np.empty(0, np.int64), *lengths])
    rows = np.zeros(len(length), ROW)
    rows["checksum"], rows["image"] = NO_CHECKSUM, np.stack([length.cumsum() - length, length], 1)
    return Index(rows, Header(), np.concatenate([np.empty(0, "S1"), *names]))


def _batches(reader: Any, column: str) -> Iterator[tuple[list, list]]:
    """Each image's bytes and path, either of which may be None."""
    # One iterator over a whole file would keep every row group that it has passed.
    for group in range(reader.num_row_groups):
        for batch in reader.iter_batches(_ROWS_AT_ONCE, [group], [column], use_threads=False):
            values = [_as_bytes_and_path(value) for value in batch[0].to_pylist()]
            yield [data for data, _ in values], [path for _, path in values]


def _as_bytes_and_path(value: Any) -> tuple[bytes | None, str | None]:
    if isinstance(value, dict):
        return value.get("bytes"), value.get("path")
    if isinstance(value, str):
        return None, value
    if isinstance(value, bytes | None):
        return value, None
    raise ValueError(f"an image must be a file's bytes or its path, not {type(value).__name__}")
