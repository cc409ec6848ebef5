"""Writing files whole, and by one job at a time."""

import errno
import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write, which replaces `path` once it is whole and on disk.

    After an error or an interrupt, `path` is as it was and nothing is left. Each call has a hidden
    path of its own, with the suffix of `path`, so jobs may write the same file at once. Without
    `sync` nothing waits for the disk, so a power cut may still lose the file.
    """
    partial = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        if sync:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, contents: bytes) -> None:
    """Replace `path` only once the new contents are whole and on disk."""
    with replacing(path) as partial:
        partial.write_bytes(contents)


def try_lock(file: IO) -> bool:
    """Lock `file` until it is closed. False if another process holds it.

    File systems without locks, as on some clusters, always give True.
    """
    try:
        # Unlike flock, this lock is not inherited by loader workers, which outlive a kill.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True
