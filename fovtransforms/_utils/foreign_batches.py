"""Batches from any loader: torch's `DataLoader`, a `WebLoader`, an `ffcv.Loader` or a list."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from .devices import upload

_LABEL_NAMES = "label", "labels", "target", "targets", "class", "cls", "fine_label", "y"


def as_tensors(batch: Any, device: torch.device) -> tuple[Tensor, ...]:
    """Return a batch's fields on `device`, without its text, such as file names.

    A batch is a sequence of tensors, arrays or lists of numbers, or a dict of them. Of a dict, the
    field with the most dimensions comes first, as its images, and any with a usual name for labels
    comes second.
    """
    if not isinstance(batch, Mapping | tuple | list):
        raise TypeError(f"A batch must be a tuple such as (images, labels), not a {type(batch)}")
    fields = batch.items() if isinstance(batch, Mapping) else enumerate(batch)
    named = {name: torch.atleast_1d(torch.as_tensor(f)) for name, f in fields if not _is_text(f)}
    tensors = _images_then_labels(named) if isinstance(batch, Mapping) else list(named.values())
    if len({len(tensor) for tensor in tensors}) != 1:
        shapes = [list(tensor.shape) for tensor in tensors]
        raise ValueError(f"A batch's fields need a row for each sample, not the shapes {shapes}")
    return tuple(upload(tensor, device) for tensor in tensors)


def _images_then_labels(fields: dict[Any, Tensor]) -> list[Tensor]:
    """An index or an id may come before the labels in a dict, and would pass for them."""
    names = sorted(fields, key=lambda name: -fields[name].ndim)
    names[1:] = sorted(names[1:], key=lambda name: str(name).lower() not in _LABEL_NAMES)
    return [fields[name] for name in names]


def as_labels(labels: Tensor) -> Tensor:
    """Return whole labels as int64 `[B]`, where FFCV gives `[B, 1]`. Soft ones stay as they are."""
    return labels if labels.is_floating_point() else labels.flatten().long()


def _is_text(field: Any) -> bool:
    first = field[0] if isinstance(field, list | tuple) and field else field
    return isinstance(first, str | bytes)


def each_sample_once(loader: Iterable, device: torch.device) -> Iterator[tuple[Tensor, ...]]:
    """Yield this rank's batches for scoring, less the repeats with which a sampler evens out ranks.

    Raises:
        ValueError: If the loader is set to drop samples.
    """
    require_every_sample(loader)
    sampler = _distributed_sampler(loader)
    left = None
    if sampler is not None:
        left = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
    for batch in loader:
        tensors = as_tensors(batch, device)
        if left is not None:
            tensors = tuple(tensor[:left] for tensor in tensors)
            left -= len(tensors[0])
        if len(tensors[0]):
            yield tensors


def require_every_sample(loader: Iterable) -> None:
    """Refuse a loader with `drop_last`, which FFCV's has by default."""
    parts = loader, getattr(loader, "batch_sampler", None), _distributed_sampler(loader)
    if any(getattr(part, "drop_last", False) for part in parts):
        raise ValueError("Scores must count every sample: give the held-out loader drop_last=False")


def _distributed_sampler(loader: Iterable) -> Any:
    owners = (
        loader,
        getattr(loader, "batch_sampler", None),
        getattr(loader, "traversal_order", None),
    )
    samplers = (getattr(owner, "sampler", None) for owner in owners)
    return next((s for s in samplers if isinstance(s, DistributedSampler)), None)
