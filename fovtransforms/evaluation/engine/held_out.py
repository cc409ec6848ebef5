"""Keeping a model's training images out of its evaluation."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ... import models
from ...datasets import DataError, Samples
from ...datasets.splits import version_1_splits
from ...models.attributes import trained_on

_REQUEST = "--training-images, or Protocol(training_images=True)"


def open_with_split(name: str | Path, samples: Samples | None, strict: bool = True) -> nn.Module:
    """`open_model`. A run of 0.2.0 recorded no split, so it is found again in undivided data.

    Raises:
        DataError: If `strict`, and `samples` may or may not hold such a run's training images.
    """
    model, path = models.open_model(name), Path(name).expanduser()
    file = (path if path.is_dir() else path.parent) / "settings.json"
    is_run = path.exists() and file.exists() and trained_on(model) is None
    if not is_run or samples is None or samples.part is not None:
        return model
    settings = json.loads(file.read_bytes())
    if "data_digest" not in (data := settings.get("data", {})):
        return model
    source = samples.store.path
    if splits := version_1_splits(settings["dataset"], source, data["data_digest"]):
        model.trained_on = torch.from_numpy(splits.train.fingerprints())
    elif strict and len(samples.store.labels) >= data["training_images"]:
        raise DataError(
            f"{name} did not record its training images, and {source} is not the data that it had, "
            f"but may hold them. If it holds none, name the folder test. Otherwise give {_REQUEST}"
        )
    return model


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
            f"nothing of accuracy. Give held-out ones, or to score these: {_REQUEST}"
        )
    note = f"{trained.sum():,} of {len(samples):,} images were used in training, and are left out"
    return samples.select(~trained), [note]
