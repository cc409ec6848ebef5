"""Advice to the C library's allocator."""

import numpy as np


def keep_freed_memory() -> None:
    """Have freed images' pages used again, rather than given back and faulted in one by one.

    glibc keeps twice the largest block that has been freed, if that is under 32 MiB. This block is
    never touched, so it costs nothing there or elsewhere.
    """
    np.empty(2**24, np.uint8)
