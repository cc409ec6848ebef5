"""Weights that other people's training scripts saved."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .published import read_inert

_ENTRIES = "state_dict", "model"


def load_foreign(network: nn.Module, path: str | Path) -> None:
    """Fill `network` from a `torch.save` file. Nothing in the file is run.

    The weights may be bare, or under "state_dict" (CutMix) or "model" (Madry's robust models and
    RVT), and their keys may share any prefix, such as "module." or "module.attacker.model.". Raises
    a ValueError that names the keys that are missing, left over or of the wrong shape.
    """
    contents = read_inert(Path(path).expanduser())
    entries = [contents.get(entry) for entry in _ENTRIES] if isinstance(contents, dict) else []
    theirs = next(filter(_is_state_dict, [*entries, contents]), None)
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


def _is_state_dict(entry: Any) -> bool:
    if not isinstance(entry, dict) or not entry:
        return False
    return all(isinstance(key, str) and isinstance(w, Tensor) for key, w in entry.items())
