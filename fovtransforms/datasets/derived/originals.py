"""Making sure that written copies are of the images that they are taken for."""

import contextlib
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..._utils.atomic_files import replacing
from ...io.decoding import decode
from ..errors import DataError, reading
from ..formats.folder import list_folder
from ..loading.workers import Workers, available_cores
from ..samples import Samples, Store

Copies = Mapping[int, tuple[str, Store]]
"""By id: a copy's file, and the store that would make it again."""

_RECORD = "originals.npy"
_TOLERANCE = 1.0  # mean difference in levels, for rounding on another processor
_WORTH_WORKERS = 256


def copies_in(folder: Path) -> dict[int, str]:
    """The files in these class folders, by the id with which each one's name begins."""
    classes = list_folder(folder)[0] if folder.is_dir() else []
    names = ((name, file) for name in classes for file in list_folder(folder / name)[1])
    return {
        int(id): f"{folder}/{name}/{file}"
        for name, file in names
        if (id := file.partition("_")[0]).isdecimal()
    }


def require_originals(root: Path, samples: Samples, find: Callable[[], Copies]) -> None:
    """Check that any copies of `samples` under `root` are theirs, and record that they are.

    A copy is trusted if its original's digest is on record. Otherwise it is made again and
    compared, which also serves sets with no record, and originals that were packed since.

    Raises:
        DataError: A copy is of another image.
    """
    file, digests = root / _RECORD, samples.digests()
    recorded = np.zeros(0, np.int64)
    if file.exists():
        with reading(file):
            recorded = np.load(file, allow_pickle=False)
    recorded = np.pad(recorded, (0, max(0, len(samples.store.labels) - len(recorded))))
    if not len(doubtful := samples.ids[recorded[samples.ids] != digests].tolist()):
        return
    copies = find()
    ids = [id for id in doubtful if id in copies]
    workers = Workers(
        partial(_compare, copies), available_cores() if len(ids) > _WORTH_WORKERS else 0
    )
    for _ in tqdm(workers.map(ids), "Checking copies", len(ids), delay=2, leave=False):
        pass
    recorded[samples.ids] = digests
    # A set that is shared read-only is checked each time.
    with contextlib.suppress(OSError), replacing(file) as hidden:
        np.save(hidden, recorded)


def _compare(copies: Copies, id: int) -> None:
    file, store = copies[id]
    with reading(file):
        written = decode(Path(file).read_bytes(), file)[..., :3]
    made = store.pixels(id)
    if made.shape != written.shape or np.abs(made - written.astype(int)).mean() > _TOLERANCE:
        raise not_a_copy(file, store.locate(id))


def not_a_copy(file: str, original: str | os.PathLike) -> DataError:
    return DataError(
        f"{file} was not made from {original}, or was made with other masks or another generator. "
        "Write the copies of these images to a new folder."
    )
