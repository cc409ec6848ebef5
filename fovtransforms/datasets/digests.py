"""Knowing a set of samples again, wherever its files have moved."""

import hashlib

from .samples import Samples


def data_digest(samples: Samples) -> str:
    """Sixteen hexadecimal digits for the ids, the labels and the whole of every image."""
    columns = samples.ids, samples.labels, samples.digests()
    return hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()[:16]
