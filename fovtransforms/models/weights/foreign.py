"""Weights that other people's training scripts saved."""

from pathlib import Path
from typing import Any, TypeGuard

from torch import Tensor, nn

from .files import read_weights

_ENTRIES = "state_dict", "model", "model_state_dict", "net"


def read_state_dict(path: str | Path) -> dict[str, Tensor]:
    """Return the state dict in a file: bare, or under a usual key. A ValueError if it has none."""
    contents = read_weights(path, skip_objects=True)
    entries = [contents.get(entry) for entry in _ENTRIES] if isinstance(contents, dict) else []
    for entry in (*entries, contents):
        if is_state_dict(entry):
            return entry
    raise ValueError(
        f"{path} holds no state dict, bare or under one of {', '.join(_ENTRIES)}. If it is a whole "
        "pickled module that you trust, load it with its authors' code and save its .state_dict()"
    )


def foreign_weights(network: nn.Module, path: str | Path) -> dict[str, Tensor]:
    """Return the state dict in a file, less any prefix that `network`'s keys lack.

    Wrappers add one, such as "module." or "module.attacker.model.". Keys without it are left out.
    """
    theirs, ours = read_state_dict(path), list(network.state_dict())
    prefixes = [key.removesuffix(ours[0]) for key in theirs if key.endswith(ours[0])]
    prefix = max(prefixes, key=lambda start: sum(start + key in theirs for key in ours), default="")
    return {key.removeprefix(prefix): w for key, w in theirs.items() if key.startswith(prefix)}


def load_foreign(network: nn.Module, path: str | Path) -> None:
    """Fill `network` with its `foreign_weights`. Nothing in the file is run.

    Raises a ValueError that names the keys that are missing, left over or of the wrong shape.
    """
    fill(network, foreign_weights(network, path), str(path))


def fill(network: nn.Module, weights: dict[str, Tensor], source: str) -> None:
    """`load_state_dict`, with a ValueError that names the weights' `source`."""
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"{source} does not fit the model. {str(error)[:600]}") from None


def is_state_dict(entry: Any) -> TypeGuard[dict[str, Tensor]]:
    if not isinstance(entry, dict) or not entry:
        return False
    return all(isinstance(key, str) and isinstance(w, Tensor) for key, w in entry.items())
