"""Digests by which a run knows its inputs again, wherever their files have moved."""

import hashlib
from typing import Any

from torch import nn

from ...datasets import Samples
from ...datasets.boxes import BoxedStore
from ..identity import identify, identify_tensors

__all__ = ["identify", "identify_boxed", "identify_weights"]


def identify_boxed(samples: Samples) -> dict[str, Any]:
    """Know the result of `read_boxes` or `having_boxes`."""
    assert isinstance(samples.store, BoxedStore)
    digest = hashlib.sha256(samples.store.boxes[samples.ids].tobytes())
    return identify(samples) | {"boxes_digest": digest.hexdigest()[:16]}


def identify_weights(model: nn.Module) -> str:
    return identify_tensors(model.parameters())
