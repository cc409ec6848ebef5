"""What a loader says of the images that it reads: ours, or a torch `DataLoader` of image files."""

from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset, SubsetRandomSampler
from torchvision.datasets import DatasetFolder, ImageFolder

from .formats.folder import Folder
from .samples import Samples


def samples_of(loader: Any) -> Samples | None:
    """What all the ranks together read, for one of our loaders."""
    samples = getattr(loader, "samples", None)
    return samples if isinstance(samples, Samples) else None


def fingerprints_of(loader: Any) -> np.ndarray:
    """The fingerprints of those of a loader's images that can be known without decoding them."""
    if (samples := samples_of(loader)) is not None:
        return samples.fingerprints()
    names = [name for name in _files_read_by(loader) if name]
    return Samples.of(Folder(Path.cwd(), names, [""] * len(names))).fingerprints()


def tells_every_image(loader: Any) -> bool:
    """Whether `fingerprints_of` misses none of the loader's images."""
    if samples_of(loader) is not None:
        return True
    files = _files_read_by(loader)
    return bool(files) and all(files)


def classes_of(loader: Any) -> list[str]:
    """The class of each of a loader's labels. Empty if it does not tell."""
    if (samples := samples_of(loader)) is not None:
        return samples.classes
    dataset: Any = getattr(loader, "dataset", None)
    while type(dataset) is Subset:
        dataset = dataset.dataset
    if type(dataset) is ImageFolder and dataset.target_transform is None:
        return dataset.classes
    return []


def lists_files(dataset: Any) -> bool:
    """Whether it is one of torchvision's folders, with an item for each file."""
    return isinstance(dataset, DatasetFolder) and len(dataset) == len(dataset.samples)


def _files_read_by(loader: Any) -> list[str]:
    for owner in (getattr(loader, "batch_sampler", None), loader):
        if isinstance(sampler := getattr(owner, "sampler", None), SubsetRandomSampler):
            return _files(Subset(loader.dataset, sampler.indices))
    return _files(getattr(loader, "dataset", None))


def _files(dataset: Any) -> list[str]:
    """Each item's file, or "" where that is unknown. Empty if none is known."""
    if isinstance(dataset, Subset):
        files = _files(dataset.dataset)
        return [files[index] for index in dataset.indices] if files else []
    if isinstance(dataset, ConcatDataset):
        parts: list[Any] = dataset.datasets
        return [file for part in parts for file in _files(part) or [""] * len(part)]
    return [str(sample[0]) for sample in dataset.samples] if lists_files(dataset) else []
