"""The images that some models are evaluated on, and what their labels mean to each."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from torch.utils.data import Dataset, IterableDataset

from ..._utils.digests import digest
from ...datasets import Data, DataError, Samples, open_samples
from ...datasets.derived.corrupted import (
    Generated,
    describe_generated,
    generator_name,
    open_corrupted,
)
from ...datasets.loading.crops import Crop
from ...datasets.samples import Store
from ..protocol import Protocol
from ..results import Records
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


@dataclass(frozen=True)
class EvaluationSet:
    """Images, with the data's own labels.

    Attributes:
        samples: Those images before any corruption; None if they come as batches.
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
        classes = getattr(getattr(data, "dataset", data), "classes", None)
        about: dict[str, Any] = {"path": f"batches of a {type(data).__name__}"}
        return EvaluationSet(
            read_batches(cast(Iterable, data), session.device), None, classes, about
        )

    if not len(samples):
        raise DataError(f"There are no images to evaluate in {samples.store.path}")
    shown, about = samples, {"path": str(samples.store.path), "stored": samples.store.path.exists()}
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
