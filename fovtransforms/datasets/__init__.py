"""Data sets, packers and loaders.

`load_splits` finds a data set's training, validation and test samples, `make_loader` turns
samples into batches, and `pack` writes them as WebDataset shards or an FFCV file.

```python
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
```
"""

from .._utils.imagenet import imagenet_classes
from .checking import check
from .derived.distorted import distort, write_distorted
from .errors import DataError
from .formats.discovery import Data, open_samples
from .loading.crops import PRESETS
from .loading.factory import make_ffcv_loader, make_loader
from .loading.loader import Loader
from .loading.policies import AUGMENTATIONS
from .packing import FORMATS, pack
from .samples import Samples
from .splits import DATASETS, SPLIT_VERSION, Splits, balanced_subset, load_splits

__all__ = [
    "AUGMENTATIONS",
    "DATASETS",
    "FORMATS",
    "PRESETS",
    "SPLIT_VERSION",
    "Data",
    "DataError",
    "Loader",
    "Samples",
    "Splits",
    "balanced_subset",
    "check",
    "distort",
    "imagenet_classes",
    "load_splits",
    "make_ffcv_loader",
    "make_loader",
    "open_samples",
    "pack",
    "write_distorted",
]
