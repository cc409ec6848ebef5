"""Writing files whole, and by one job at a time."""

import errno
import fcntl
import os
from pathlib import Path
from typing import IO


def write_atomically(path: Path, contents: bytes) -> None:
    """Replace `path` only once the new contents are whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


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
