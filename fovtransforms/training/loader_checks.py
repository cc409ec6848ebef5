"""Faults of a user's own loaders that would show only as wrong figures."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._utils.foreign_batches import require_every_sample
from ..datasets.loader_contents import classes_of
from ..models import Classifier
from ..models.image_records import trained_on
from .logs import announce


def check_loaders(model: nn.Module, training: Any, *held_out: Any) -> None:
    """Raise a ValueError for a loader that would give wrong labels or incomplete scores."""
    for loader in held_out:
        if isinstance(loader, Iterator):
            raise ValueError("Held-out batches are read many times: give a loader or a list")
        require_every_sample(loader)
    for loader in (training, *held_out):
        _require_class_order(model, loader)


def _require_class_order(model: nn.Module, loader: Any) -> None:
    """Refuse a loader that numbers a classifier's classes otherwise than it does."""
    ours, theirs = model.classes if isinstance(model, Classifier) else (), classes_of(loader)
    if not set(theirs) <= set(ours):
        return
    for label, name in enumerate(theirs):
        if name != ours[label]:
            raise ValueError(
                f"A loader gives the class {name!r} the label {label}, and the model gives it "
                f"{ours.index(name)}. List the model's classes in the loader's order, or relabel, "
                "as with a target_transform"
            )


def say_if_trained_on(model: nn.Module, held_out: Tensor | None, name: str) -> None:
    """Another loader's batches cannot be filtered, as `open_splits` filters ours."""
    trained = trained_on(model)
    if trained is None or held_out is None:
        return
    if count := int(torch.isin(held_out, trained).sum()):
        announce(
            f"{count:,} of the {len(held_out):,} {name} images are training images too, so their "
            "scores flatter the model"
        )
