"""Digests by which a run knows its inputs again, wherever their files have moved."""

import hashlib
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from ..datasets import Samples
from ..datasets.boxes import BoxedStore


def identify(samples: Samples) -> dict[str, Any]:
    """Know data by its labels and a few of its images: its path may change from job to job."""
    digest = hashlib.sha256(samples.labels.tobytes())
    for sample in samples.ids[:: max(len(samples) // 8, 1)]:
        digest.update(samples.store.pixels(int(sample))[..., :3].tobytes())
    return {"training_images": len(samples), "data_digest": digest.hexdigest()[:16]}


def identify_tensors(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def identify_boxed(samples: Samples) -> dict[str, Any]:
    """Know the result of `read_boxes` or `having_boxes`."""
    assert isinstance(samples.store, BoxedStore)
    digest = hashlib.sha256(samples.store.boxes[samples.ids].tobytes())
    return identify(samples) | {"boxes_digest": digest.hexdigest()[:16]}


def identify_weights(model: nn.Module) -> str:
    return identify_tensors(model.parameters())
