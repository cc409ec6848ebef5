"""What a model records of the images that trained it, and of those that chose its epoch.

Any of its modules may hold their int64 fingerprints, in the attributes `trained_on` and
`chosen_on`. One from a run of 0.2.0 or before has `version_1_data` instead, from which they can be
found while the data is unchanged.
"""

from typing import Any

import torch
from torch import Tensor, nn

_RECORDS = "trained_on", "chosen_on"

UNKNOWN_IMAGES = 0
"""Among a model's fingerprints, this says that it also trained on images that are not known."""


Records = dict[str, dict[str, Tensor]]
"""Fingerprints by the name of their attribute, and then by that of their module."""


def trained_on(model: nn.Module) -> Tensor | None:
    """The fingerprints of the images on which any part of the model is known to have trained."""
    return _fingerprints(model, "trained_on")


def is_complete(record: Tensor) -> bool:
    """Whether these fingerprints are of all the images that a model trained on."""
    return not (record == UNKNOWN_IMAGES).any()


def with_unknown_images(record: Tensor | None) -> Tensor:
    """The fingerprints of a model that also trained on images that are not known."""
    unknown = torch.tensor([UNKNOWN_IMAGES])
    return unknown if record is None else torch.cat([record, unknown]).unique()


def chosen_on(model: nn.Module) -> Tensor | None:
    """The fingerprints of the validation images that chose the epoch of any part of the model."""
    return _fingerprints(model, "chosen_on")


def _fingerprints(model: nn.Module, name: str) -> Tensor | None:
    parts = (getattr(module, name, None) for module in model.modules())
    known = [part for part in parts if part is not None]
    return torch.cat(known).unique() if known else None


def copy_image_records(source: nn.Module, target: nn.Module) -> None:
    """Give `target` the records that `source` itself holds, without those of its parts."""
    for name in (*_RECORDS, "version_1_data"):
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))


def image_records(model: nn.Module) -> Records:
    """The records of all its modules, as a file stores them."""
    records: Records = {record: {} for record in _RECORDS}
    for name, module in model.named_modules():
        for record in _RECORDS:
            if (known := getattr(module, record, None)) is not None:
                records[record][name] = known
        if hasattr(module, "version_1_data"):  # which no file of this release holds
            records["trained_on"][name] = with_unknown_images(records["trained_on"].get(name))
    return records


def restore_image_records(model: nn.Module, stored: dict[str, Any]) -> None:
    """Undo `image_records`. `stored` may hold other entries too."""
    for record in _RECORDS:
        for name, known in stored.get(record, {}).items():
            setattr(model.get_submodule(name), record, known)


def flattened(records: Records) -> dict[str, Tensor]:
    """The records under single keys, as safetensors takes them."""
    return {f"{r}:{name}": known for r in records for name, known in records[r].items()}


def unflattened(tensors: dict[str, Tensor]) -> Records:
    records: Records = {}
    for key, known in tensors.items():
        record, _, name = key.partition(":")
        records.setdefault(record, {})[name] = known
    return records
