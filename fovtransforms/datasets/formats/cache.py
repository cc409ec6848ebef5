"""Keeping what is slow to get from a data file: its index, or a copy that allows seeking."""

import atexit
import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from tqdm import tqdm

from ..._utils.digests import digest
from ..errors import DataError
from .packed import VERSION, Index

Build = Callable[[Path, Path], Index]
"""Indexes a file. If the samples cannot be read where they are, it copies them to a second path."""

_KEPT_FROM_BYTES = 2**28


def indexed(files: Sequence[Path], build: Build) -> tuple[list[Path], Index]:
    """The files to read these files' samples from, and one index of them all.

    The work on a large set is kept for other processes, until its files change.
    """
    folder = _folder(sum(file.stat().st_size for file in files))
    progress = tqdm(files, "Indexing", unit="file", delay=2, leave=False)
    readable, indexes = zip(*(_entry(folder, file, build) for file in progress), strict=True)
    for number, index in enumerate(indexes):
        index.rows["file"] = number
    return list(readable), Index.join(indexes)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fovtransforms"


def _folder(size: int) -> Path:
    folder = cache_folder()
    if size >= _KEPT_FROM_BYTES:
        with contextlib.suppress(OSError):  # A read-only home only costs time.
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return _scratch()


@cache
def _scratch() -> Path:
    folder, owner = tempfile.mkdtemp(prefix="fovtransforms-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a fork of it
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def _entry(folder: Path, file: Path, build: Build) -> tuple[Path, Index]:
    status, key = file.stat(), digest(str(file.resolve()))
    stem = f"{key}-{digest(VERSION, status.st_size, status.st_mtime_ns)}"
    saved, copy = folder / f"{stem}.npz", folder / f"{stem}.data"
    with (folder / f"{key}.lock").open("w") as lock:
        with contextlib.suppress(OSError):  # Some clusters' file systems have no locks.
            fcntl.lockf(lock, fcntl.LOCK_EX)  # Ranks wait for the first, rather than repeat it.
        with contextlib.suppress(OSError, DataError), saved.open("rb") as stream:
            index = Index.load(stream, saved)
            if not index.sizes or copy.stat().st_size == index.sizes[copy.name]:
                return (copy if index.sizes else file), index
        for outdated in folder.glob(f"{key}-*"):
            outdated.unlink(missing_ok=True)
        partial = folder / f"{key}-{os.getpid()}.partial"
        try:
            index = build(file, partial)
            if partial.exists():
                index.sizes = {copy.name: partial.replace(copy).stat().st_size}
            index.save(saved)
        except (OSError, DataError) as error:
            if getattr(error.__cause__ or error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise DataError(
                    f"{folder} has no room for a copy of {file} that allows random reads. Set "
                    "XDG_CACHE_HOME and TMPDIR to a larger disk."
                ) from None
            raise
        finally:
            partial.unlink(missing_ok=True)
    return (copy if index.sizes else file), index
