"""Keeping a model's training images out of its evaluation."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from ...datasets import DataError, Samples
from ...datasets.formats.part_names import part_of_folder
from ...datasets.splits import version_1_splits
from ...models.image_records import is_complete, trained_on

REQUEST = "--training-images, or Protocol(training_images=True)"
_PROBED_IMAGES = 1024


def training_record(model: nn.Module, samples: Samples | None, strict: bool) -> Tensor | None:
    """The fingerprints of the model's training images, if they are known.

    A run of 0.2.0 kept none, so its split is found again in the data of `samples`.

    Raises:
        DataError: If `strict`, and that data may or may not hold such a run's training images.
    """
    record = trained_on(model)
    if samples is None or samples.part == "test":
        return record
    store = samples.store
    if part_of_folder(store.path.name) == "val":
        return record
    for part in model.modules():
        if not hasattr(part, "version_1_data"):
            continue
        dataset, digest, count = vars(part)["version_1_data"]
        if splits := version_1_splits(dataset, store.path, digest):
            found = torch.from_numpy(splits.train.fingerprints())
            record = found if record is None else torch.cat([record, found])
        elif strict and samples.part != "train" and len(store.labels) >= count:
            raise DataError(
                f"A run of version 0.2 did not record its training images, and {store.path} is not "
                "the data that it had, but may hold them. If it holds none, name the folder test. "
                f"Otherwise give {REQUEST}"
            )
    return record


def were_trained_on(samples: Samples, records: Iterable[Tensor | None]) -> np.ndarray:
    """Which of `samples` are in any of these models' records of their training images, `[N]`."""
    known = [record for record in records if record is not None]
    if not known:
        return np.zeros(len(samples), bool)
    return np.isin(samples.fingerprints(), torch.cat(known).numpy())


def leave_out_training_images(
    samples: Samples, records: Iterable[Tensor | None]
) -> tuple[Samples, list[str]]:
    """Return the samples that none of the models was trained on, and a note of any others."""
    trained = were_trained_on(samples, records)
    if not trained.any():
        return samples, []
    if trained.all():
        raise DataError(
            f"All {len(samples):,} images of {samples.store.path} are training images, which say "
            f"nothing of accuracy. Give held-out ones, or to score these: {REQUEST}"
        )
    note = f"{trained.sum():,} of {len(samples):,} images were used in training, and are left out"
    return samples.select(~trained), [note]


def kind_of_images(
    samples: Samples | None, record: Tensor | None, requested: bool
) -> Literal["training", "held out", "unknown"]:
    """What the scored `samples` are to a model, given whether training images were `requested`."""
    part = None if samples is None else samples.part
    if samples is not None and record is not None:
        if were_trained_on(samples, [record]).any():
            return "training"
        # A training part of which it knows nothing may be its own, resized or saved again.
        around = Samples.of(samples.store).spread(_PROBED_IMAGES)
        if is_complete(record) and (part != "train" or were_trained_on(around, [record]).any()):
            return "held out"
    if requested or part == "train":
        return "training"
    return "unknown" if samples is None or part is None or samples.drawn else "held out"
