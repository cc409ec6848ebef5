"""The images that some models are evaluated on, and what their labels mean to each."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from torch.utils.data import Dataset, IterableDataset

from ..._utils.digests import digest
from ...datasets import Data, DataError, Samples, open_samples
from ...datasets.class_names import numbers_in
from ...datasets.derived.corrupted import (
    Generated,
    describe_generated,
    generator_name,
    open_corrupted,
)
from ...datasets.formats.folder import Folder
from ...datasets.loading.crops import Crop
from ...datasets.samples import Derived, Store
from ..protocol import Protocol
from ..results import Records
from .held_out import REQUEST, leave_out_training_images, were_trained_on
from .images import Images, StoredImages, as_float, read_batches
from .prepared_model import PreparedModel
from .session import Session

DataOrBatches = Data | Iterable[Any]


def as_samples(data: DataOrBatches) -> Samples | None:
    """Open whatever has random access. None for an iterable of batches."""
    if isinstance(data, Samples):
        return data
    is_dataset = isinstance(data, Dataset | Mapping) or hasattr(data, "column_names")
    if isinstance(data, str | os.PathLike) or (
        is_dataset and not isinstance(data, IterableDataset)
    ):
        return open_samples(cast(Data, data))
    return None


def held_out(
    data: DataOrBatches,
    samples: Samples | None,
    models: Sequence[PreparedModel],
    protocol: Protocol,
) -> tuple[Samples | None, list[str]]:
    """The `samples` of `data` that these models are scored on, and a note of any left out."""
    records = [model.trained_on for model in models]
    if protocol.training_images:
        return samples, []
    if samples is not None:
        return leave_out_training_images(samples, records)
    if (loaded := _samples_of_loader(data)) and were_trained_on(loaded, records).any():
        raise DataError(
            "The loader has training images. Give its samples, so that those are left out, or to "
            f"score them: {REQUEST}"
        )
    return None, []


def _samples_of_loader(data: DataOrBatches) -> Samples | None:
    samples = getattr(data, "samples", None)
    return samples if isinstance(samples, Samples) else None


def _classes_of_batches(data: object) -> Sequence[str] | None:
    """Those of a loader or its data set, which may lie within Subsets."""
    if hasattr(data, "dataset") and not hasattr(data, "classes"):
        return _classes_of_batches(data.dataset)
    return getattr(data, "classes", None)


@dataclass(frozen=True)
class EvaluationSet:
    """Images, with the data's own labels.

    Attributes:
        samples: Those images before any corruption; None for batches that do not say.
        classes: The name of each label, if the data has them.
        about: As in `Result.data`, less what only a whole pass can tell.
    """

    images: Images
    samples: Samples | None
    classes: Sequence[str] | None
    about: dict[str, Any]

    def labels_for(self, model: PreparedModel) -> Callable[[int], int]:
        """The model's label for each of the data's."""
        if self.classes is None:
            return int
        if model.classes is None:
            # Without its names, each class that the data lacks would shift the labels.
            outputs = model.scored(as_float(self.images.example(1), model.protocol)).shape[1]
            if outputs > len(self.classes):
                raise DataError(
                    f"The model has {outputs} outputs, but {self.about['path']} has "
                    f"{len(self.classes)} classes. Set model.classes to the name of each output"
                )
            return int
        if self.samples is not None:
            theirs = self.samples.with_classes(model.classes).labels
            return dict(zip(self.samples.labels.tolist(), theirs.tolist(), strict=True)).__getitem__
        if strays := set(self.classes) - set(model.classes):
            raise DataError(
                f"The batches have classes, such as {min(strays)}, that the model lacks"
            )
        return [model.classes.index(name) for name in self.classes].__getitem__

    def notes_for(self, model: PreparedModel) -> list[str]:
        """What a reader must know of how the labels were matched."""
        is_folder = self.samples is not None and isinstance(self.samples.store, Folder)
        names = list(self.classes or ())
        if model.classes is None and is_folder and numbers_in(names) and sorted(names) != names:
            return [
                f"{model.name} names no classes, so its outputs are taken in the numeric order of "
                "the folders. If it was trained with ImageFolder, which sorts them as text, set "
                "model.classes = sorted(names)"
            ]
        return []

    def describe(self, records: Records) -> dict[str, Any]:
        """`Result.data`, given the records of a whole pass."""
        content = digest(records["id"], records["digest"])
        return {
            "images": len(records["id"]),
            "digest": content,
            "clean_digest": content,
        } | self.about


def open_evaluation_set(
    data: DataOrBatches,
    samples: Samples | None,
    crop: Crop | None,
    protocol: Protocol,
    corrupted: str | Path | None,
    session: Session,
) -> EvaluationSet:
    """Get ready to read `samples` at `crop`, or if there are none the batches of `data`."""
    if samples is None or crop is None:
        if protocol.corruption:
            raise ValueError("Corruptions are made of a data set: give that, and not its batches")
        about: dict[str, Any] = {"path": f"batches of a {type(data).__name__}"}
        batches = read_batches(cast(Iterable, data), session.device)
        return EvaluationSet(batches, _samples_of_loader(data), _classes_of_batches(data), about)

    if not len(samples):
        raise DataError(f"There are no images to evaluate in {samples.store.path}")
    shown, path = samples, samples.store.path
    about = {"path": str(path), "part": samples.part, "stored": path.exists()}
    if isinstance(samples.store, Derived):  # It has the path of its clean images.
        about |= {"path": f"{path}, distorted", "stored": False}
    if protocol.corruption and protocol.severity:
        kind = protocol.corruption, protocol.severity
        store: Store
        if corrupted is None:
            store = Generated(samples.store, *kind, crop.width, crop.preset, protocol.seed)
            source = describe_generated(generator_name(), crop.preset)
        else:
            store, source = open_corrupted(samples, corrupted, *kind, crop.width)
            source = f"{source}, read from {corrupted}"
        about |= {"corruptions": source, "clean_digest": digest(samples.ids, samples.digests())}
        shown, crop = replace(samples, store=store), Crop.of(crop.width)  # They come cropped.
    batch_size = 1 if protocol.certify_sigma else session.batch_size
    images = StoredImages(shown, crop, batch_size, session.device, session.workers)
    return EvaluationSet(images, samples, samples.classes, about)
