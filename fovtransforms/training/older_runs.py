"""The training images of runs up to version 0.2.0, which kept only a digest of them."""

import hashlib
from typing import Any

import torch
from torch import Tensor

from .._utils.distributed import TrainingError
from ..datasets import Data, DataError, Samples, Splits
from ..datasets.boxes import BoxedStore
from ..datasets.splits import version_1_digest, version_1_splits


def version_1_training_images(model: object, data: Data) -> Tensor | None:
    """Work out the `trained_on` that a run of 0.2.0 or before lacks, if `data` is what it had."""
    if not hasattr(model, "version_1_data"):
        return None
    dataset, data_digest, _ = model.version_1_data
    splits = version_1_splits(dataset, data, data_digest)
    return torch.tensor(splits.train.fingerprints()) if splits else None


def may_have_seen(model: Any, splits: Splits) -> bool:
    """Whether it is from such a run, and shares a class with this data."""
    return hasattr(model, "version_1_data") and bool(set(model.classes) & set(splits.classes))


def require_own_validation_part(splits: Splits) -> None:
    """Refuse to validate on a tenth of data that such a run may have trained on, unknown to us."""
    if splits.validation.drawn:
        raise DataError(
            "The run to start from began before version 0.3.0, and did not record its training "
            f"images. {splits.train.store.path} is not the data that it had, but has its classes, "
            "so it may have seen any that are held out. Divide the data into train/ and val/, with "
            "images in val/ that it has not seen"
        )


def require_version_1_data(samples: Samples, stored: Any) -> None:
    """Up to 0.2.0, a recipe's settings had digests of its data."""
    if not (isinstance(stored, dict) and "data_digest" in stored):
        return
    now = {"training_images": len(samples), "data_digest": version_1_digest(samples)}
    if isinstance(samples.store, BoxedStore):
        boxes = hashlib.sha256(samples.store.boxes[samples.ids].tobytes())
        now["boxes_digest"] = boxes.hexdigest()[:16]
    if now != stored:
        raise TrainingError(
            f"This run began before version 0.3.0, on {stored['training_images']:,} images, and "
            "resumes only on exactly those. Restore them, or choose another output folder"
        )
