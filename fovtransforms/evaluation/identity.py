"""Digests that tell whether stored work belongs to this model and these images."""

import hashlib
import json
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from ..datasets import Samples

_IMAGES_READ = 32


def digest(*values: Any) -> str:
    """Sixteen hexadecimal digits for plain data."""
    text = json.dumps(values, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*values: Any) -> int:
    return int(digest(*values), 16) >> 1


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)


def _settings(module: nn.Module) -> dict[str, Any]:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    if is_dataclass(config := public.get("config")) and not isinstance(config, type):
        public["config"] = repr(asdict(config))
    return {name: value for name, value in public.items() if _is_plain(value)}


def model_digest(model: nn.Module) -> str:
    """Know a model by its weights, and by the type and plain attributes of each of its modules."""
    weights = hashlib.sha256()
    for tensor in (*model.parameters(), *model.buffers()):
        weights.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    modules = [(type(module).__name__, _settings(module)) for module in model.modules()]
    return digest(weights.hexdigest(), modules)


def data_digest(samples: Samples) -> str:
    """Know samples by their ids, labels and some of their pixels, so that they may move."""
    contents = hashlib.sha256(samples.ids.tobytes() + samples.labels.tobytes())
    for id in spread(samples, _IMAGES_READ).ids.tolist():
        contents.update(samples.store.pixels(id)[..., :3].tobytes())
    return contents.hexdigest()[:16]


def spread(samples: Samples, count: int) -> Samples:
    """At most `count` samples, evenly spaced, since neighbours tend to share a class."""
    count = min(count, len(samples))
    return samples.select(np.arange(count) * len(samples) // count)
