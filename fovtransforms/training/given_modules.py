"""The settings of a front end or backbone that was passed as a module, which no config holds."""

import dataclasses
import enum
import inspect
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from .._utils.introspection import is_users, steady_attributes
from ..models import Classifier
from ..models.registry import is_given

_OF_THE_JOB = "training", "device", "grad_checkpointing", "fused_attn"  # the last two are timm's


def given_settings(model: Classifier) -> dict[str, Any]:
    """Plain data by dotted name, such as {"front_end.levels": 4}, for a run to compare.

    Tensors are left out, since each process draws other initial weights. So is code, so that a run
    can resume after a fix.
    """
    settings: dict[str, Any] = {}
    for part in ("front_end", "backbone"):
        if is_given(getattr(model.config, part)):
            modules = dict(getattr(model, part).named_modules(prefix=part))
            settings[f"{part} modules"] = [f"{n}: {type(m).__name__}" for n, m in modules.items()]
            for path, module in modules.items():
                settings |= {f"{path}.{name}": v for name, v in _settings_of(module).items()}
    return settings


def _settings_of(module: nn.Module) -> dict[str, Any]:
    # Private attributes are torch's own or a library's caches, unless the user's class set them.
    torchs = vars(nn.Module()).keys()
    arguments = inspect.signature(type(module).__init__).parameters
    settings = {}
    for name, held in steady_attributes(module).items():
        is_private = name in torchs or (name.startswith("_") and not is_users(type(module)))
        is_log = isinstance(held, list | dict) and not held and name.lstrip("_") not in arguments
        if not (is_private or is_log or name in _OF_THE_JOB):
            settings[name] = _as_data(held)
    return settings


def _as_data(value: object, depth: int = 4) -> Any:
    """The numbers, strings and names of functions in a value. Anything else becomes None."""
    inner = partial(_as_data, depth=depth - 1)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, enum.Enum) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    if isinstance(value, int | float | str):
        return value
    if depth == 0:  # It may hold itself.
        return None
    if isinstance(value, tuple | list):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=repr)
    if isinstance(value, Mapping):  # As pairs, since a run overlooks the new keys of a dict.
        keys = sorted((key for key in value if key not in _OF_THE_JOB), key=str)
        return [[str(key), inner(value[key])] for key in keys]
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return inner(steady_attributes(value))
    return getattr(value, "__name__", None) if callable(value) else None
