"""Opening a model by any of its names."""

import re
from pathlib import Path

from torch import nn

from ..active import Falcon
from ..attributes import attribute, takes_one_size
from ..checkpoints import load
from .pretrained import Pretrained


def open_model(name: str | Path) -> nn.Module:
    """Open a model by any of the names that the command line takes.

    Args:
        name: A run folder or a checkpoint; a pretrained timm model; `ARCHITECTURE=FILE`, as for
            `Pretrained`; or `FALCON+MODEL`, a saved FALcon around another of these.
    """
    path = Path(name).expanduser()
    if isinstance(name, Path) or path.exists():
        return load(path)
    for plus in re.finditer(r"\+", name):
        if (falcon := Path(name[: plus.start()]).expanduser()).exists():
            return around(load(falcon), open_model(name[plus.end() :]))
    architecture, equals, weights = name.partition("=")
    if "/" in architecture:
        return load(path)
    return Pretrained(architecture, weights if equals else None).eval()


def around(falcon: nn.Module, ventral: nn.Module) -> Falcon:
    """Put a FALcon around another classifier, with crops of a size that this one takes."""
    if not isinstance(falcon, Falcon):
        raise ValueError(f"Only a FALcon takes a ventral classifier, not a {type(falcon).__name__}")
    if takes_one_size(ventral):
        return falcon.with_ventral(ventral, ventral_size=attribute(ventral, "size"))
    return falcon.with_ventral(ventral)
