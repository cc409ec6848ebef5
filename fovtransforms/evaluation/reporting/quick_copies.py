"""Binary copies of large results, since each command's report reads the whole folder again."""

import json
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..._utils.atomic_files import replacing
from ..results import FORMAT_VERSION, Result

_FOLDER = "journals/copies"
_SMALLEST_FILE = 100_000  # in bytes; a smaller one is read as quickly as its copy


def load_quickly(file: Path) -> Result:
    """`Result.load`, from a copy if there is one of the file as it now is. If not, it makes one."""
    if file.stat().st_size < _SMALLEST_FILE:
        return Result.load(file)
    copy = file.parent / _FOLDER / f"{file.name}.npz"
    stamp = [FORMAT_VERSION, zlib.crc32(file.read_bytes())]  # Some disks keep times to the second.
    with suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return _read(copy, stamp)
    result = Result.load(file)
    with suppress(OSError):  # In a shared folder, the copies may be another user's.
        _write(result, copy, stamp)
    return result


def _write(result: Result, copy: Path, stamp: list[int]) -> None:
    """The result's JSON, in which each column is the name of an array beside it."""
    columns: dict[str, np.ndarray] = {}

    def set_aside(column: np.ndarray) -> dict[str, str]:
        name = f"column_{len(columns)}"
        columns[name] = column
        return {"array": name}

    text = json.dumps(result._contents(), default=set_aside)
    copy.parent.mkdir(parents=True, exist_ok=True)
    with replacing(copy, sync=False) as partial:
        np.savez(partial, stamp=stamp, text=text, **columns)  # type: ignore[arg-type]


def _read(copy: Path, stamp: list[int]) -> Result:
    with np.load(copy) as arrays:
        if arrays["stamp"].tolist() != stamp:
            raise ValueError(f"{copy} is out of date")

        def put_back(entry: dict) -> object:
            return arrays[entry["array"]] if entry.keys() == {"array"} else entry

        return Result._from_contents(json.loads(arrays["text"].item(), object_hook=put_back))
