"""Import of the files that FALcon's and GFNet's authors release."""

from pathlib import Path
from typing import Any

from torch import nn

from ..active.falcon import Falcon
from ..active.gfnet import GFNet
from .files import read_weights
from .foreign import fill, is_state_dict

# Their entry for each of our parts.
_GFNET_ENTRIES = {
    "global_encoder": "model_prime_state_dict",
    "local_encoder": "model_state_dict",
    "classifier": "fc",
    "policy": "policy",
}


def import_falcon(path: str | Path, ventral: nn.Module, **changes: Any) -> Falcon:
    """Build FALcon from the file that its authors release. Nothing in the file is run.

    Args:
        path: Their `model.pth`, which holds the dorsal network.
        ventral: The classifier to put it around, as for `Falcon`.
        **changes: Replace fields of `FalconConfig`.

    Returns:
        The model, in evaluation mode.

    Raises:
        ValueError: If the file is damaged; or naming the keys that are missing, left over or of the
            wrong shape.
    """
    contents = read_weights(path, skip_objects=True)
    model = Falcon(ventral, **changes)
    _load(model.dorsal, contents, "model", path)
    model.trained.fill_(True)
    return model.eval()


def import_gfnet(path: str | Path, **changes: Any) -> GFNet:
    """Build a ResNet-50 GFNet from a file that its authors release. Nothing in the file is run.

    Args:
        path: One of their released files, or one that their training script wrote.
        **changes: Replace fields of `GFNetConfig`. A released file states its `patch_size` and
            `steps`. For any other, give those that are not the default.

    Returns:
        The model, on the CPU and in evaluation mode.

    Raises:
        ValueError: If the file is damaged or has another encoder; or naming the keys that are
            missing, left over or of the wrong shape.
    """
    contents = read_weights(path, skip_objects=True)
    stated = contents if isinstance(contents, dict) else {}
    if (name := stated.get("model_name", "resnet50")) != "resnet50":
        raise ValueError(f"{path} holds a {name} GFNet; only resnet50 can be imported")
    if "patch_size" in stated:
        changes = {"patch_size": stated["patch_size"]} | changes
    if "flops" in stated:
        changes = {"steps": len(stated["flops"])} | changes
    model = GFNet(**changes)
    for part, entry in _GFNET_ENTRIES.items():
        _load(model.get_submodule(part), contents, entry, path)
    model.trained.fill_(True)
    return model.eval()


def _load(part: nn.Module, contents: Any, entry: str, path: str | Path) -> None:
    weights = contents.get(entry) if isinstance(contents, dict) else None
    if not is_state_dict(weights):
        raise ValueError(f"{path} has no state dict under {entry!r}")
    renamed = {key.removeprefix("module."): weight for key, weight in weights.items()}
    fill(part, renamed, f"{entry!r} in {path}")
