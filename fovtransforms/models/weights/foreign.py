"""Weights that other people's training scripts saved."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

_ENTRIES = "state_dict", "model"


class _Inert:
    """Stands in for each class or function that a file names, and builds an empty dict."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


class _InertArray:
    """Stands in for NumPy's arrays, scalars and types, whose state is not a dict."""

    def __init__(self, *arguments: Any) -> None: ...
    def __setstate__(self, state: Any) -> None: ...


# torch cannot list the names in a file from before its version 1.6, so only these are allowed.
_NUMPY_NAMES = ["numpy.dtype", "numpy.ndarray"] + [
    f"numpy.{core}.multiarray.{name}"
    for core in ("core", "_core")
    for name in ("scalar", "_reconstruct")
]


def read_inert(path: str | Path) -> Any:
    """Return the tensors and plain data in a `torch.save` file, and placeholders for the rest."""
    path = Path(path).expanduser()
    # Lightning pickles schedulers and settings beside the weights, which torch's safe reader would
    # refuse outright.
    try:
        names = _NUMPY_NAMES
        if zipfile.is_zipfile(path):
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins: list[Any] = [(_InertArray if n in _NUMPY_NAMES else _Inert, n) for n in names]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, ValueError, EOFError, LookupError) as error:
        raise ValueError(f"{path} is damaged, or cannot be read without running code") from error


def load_foreign(network: nn.Module, path: str | Path) -> None:
    """Fill `network` from a `torch.save` file. Nothing in the file is run.

    The weights may be bare, or under "state_dict" (CutMix) or "model" (Madry's robust models and
    RVT), and their keys may share any prefix, such as "module." or "module.attacker.model.". Raises
    a ValueError that names the keys that are missing, left over or of the wrong shape.
    """
    contents = read_inert(path)
    entries = [contents.get(entry) for entry in _ENTRIES] if isinstance(contents, dict) else []
    theirs = next(filter(is_state_dict, [*entries, contents]), None)
    if theirs is None:
        raise ValueError(f"{path} holds no state dict: bare, or under one of {_ENTRIES}")
    ours = list(network.state_dict())
    prefixes = [key.removesuffix(ours[0]) for key in theirs if key.endswith(ours[0])]
    prefix = max(prefixes, key=lambda start: sum(start + key in theirs for key in ours), default="")
    weights = {key.removeprefix(prefix): w for key, w in theirs.items() if key.startswith(prefix)}
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"{path} does not fit. {str(error)[:600]}") from None


def is_state_dict(entry: Any) -> TypeGuard[dict[str, Tensor]]:
    if not isinstance(entry, dict) or not entry:
        return False
    return all(isinstance(key, str) and isinstance(w, Tensor) for key, w in entry.items())
