"""Keeps two jobs from writing to one place."""

import errno
import fcntl
from typing import IO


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
