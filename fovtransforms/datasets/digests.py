"""Knowing data again, wherever its files have moved."""

import hashlib

from .samples import Samples

_IMAGES_READ = 32


def data_digest(samples: Samples) -> str:
    """Know samples by their ids, labels and some of their pixels, so that they may move."""
    contents = hashlib.sha256(samples.ids.tobytes() + samples.labels.tobytes())
    for id in samples.spread(_IMAGES_READ).ids.tolist():
        contents.update(samples.store.pixels(id)[..., :3].tobytes())
    return contents.hexdigest()[:16]
