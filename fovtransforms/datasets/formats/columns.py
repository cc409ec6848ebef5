"""Which columns hold the image and its label, in tables, parquet files and Hugging Face's sets."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..class_names import composed
from ..errors import UnlabelledError
from .class_lists import checked_classes

# In order of preference, and as `plain_name` spells them.
IMAGE_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img"),
    *("imagename", "imagefile", "pixelvalue", "imageid", "id", "name"),
)
LABEL_COLUMNS = (
    *("label", "class", "classname", "labelname", "finelabel", "category", "target", "cls"),
    *("classid", "labelid", "categoryid"),
)


def plain_name(column: str) -> str:
    """`File Names`, `file_name` and `FILENAME` are one column."""
    return re.sub("(?<!s)(?<!cl)s$", "", re.sub(r"[\W_]", "", column.lower()))


def choose_column(columns: Sequence[str], usual: Sequence[str], likely: Sequence[str] = ()) -> str:
    """The only `likely` column, or else the one with the most usual name; "" if there is none."""
    if len(likely) == 1:
        return likely[0]
    by_name = {plain_name(column): column for column in likely or columns}
    return next((by_name[name] for name in usual if name in by_name), "")


def choose_label_column(columns: Sequence[str], class_labels: Sequence[str], where: object) -> str:
    """The one with a usual name, or else the only one of Hugging Face's type ClassLabel."""
    label = choose_column(columns, LABEL_COLUMNS)
    label = label or choose_column(columns, (), class_labels)
    if not label:
        raise UnlabelledError(f'{where} has no column of labels: rename one of {columns} "label".')
    return label


def arrow_labels(column: Any, names: Sequence[str] | None) -> tuple[np.ndarray, list[str] | None]:
    """An Arrow column of numbers or text as int64 labels, and their classes if they have names."""
    if column.null_count:
        row = int(np.argmax(column.is_null()))
        raise ValueError(f"{column.null_count} rows have no label, the first being row {row}")
    values = column.unique().to_pylist()
    if all(isinstance(value, int) for value in values):
        return np.array(column, np.int64), checked_classes(names) if names else None
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"a label must be one whole number or name, not {values[0]!r}")
    encoded = column.cast("large_string").combine_chunks().dictionary_encode()
    spellings = list(map(composed, encoded.dictionary.to_pylist()))
    classes, labels = np.unique(spellings, return_inverse=True)
    return labels[np.array(encoded.indices)].astype(np.int64), classes.tolist()
