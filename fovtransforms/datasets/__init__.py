"""Data sets, packers and loaders.

`load_splits` finds a data set's training, validation and test samples, `make_loader` turns
samples into batches, and `pack` writes them as WebDataset shards or an FFCV file::

    data = load_splits("imagenet", root)
    loader = make_loader(
        data.train,
        batch_size=256,
        train=True,
        size=data.size,
        preset=data.preset,
        augmentation=data.augmentation,
        device="cuda",
    )
    for epoch in range(25):
        loader.set_epoch(epoch)
        for images, labels in loader:
            ...
"""

from .augment import AUGMENTATIONS
from .crops import PRESETS
from .imagenet import imagenet_classes
from .loader import Loader, make_loader
from .samples import DataError, Samples
from .sources import open_samples
from .splits import DATASETS, Splits, load_splits

__all__ = [
    "AUGMENTATIONS",
    "DATASETS",
    "PRESETS",
    "DataError",
    "Loader",
    "Samples",
    "Splits",
    "imagenet_classes",
    "load_splits",
    "make_loader",
    "open_samples",
]
