"""Noticing an edit to a user's model, by what it does to a few images."""

import io
from pathlib import Path

import torch
from torch import Tensor, nn

from ..._utils.atomic_files import write_atomically
from ..._utils.digests import digest
from ...attacks.target import as_logits
from ...models.weights.files import read_weights
from .identity import tensor_digest
from .session import seed_everything

_IMAGES = "images.pt"
_TOLERANCES = {"logits": 1e-4, "gradients": 1e-2}  # relative; a GPU's sums vary in order


def behaviour_digest(model: nn.Module, images: Tensor, folder: Path) -> str:
    """Know a user's code by its logits and input gradients on a few images.

    `folder` keeps the first images that it was given, and each behaviour that it has seen on them.
    A model that repeats one of those, to within rounding, has that one's digest.
    """
    try:
        found = _behaviour(model, read_weights(folder / _IMAGES).to(images.device))
    except Exception:  # There are none yet, or an edit has made the model refuse them.
        found = _behaviour(model, images)
        _store(images.cpu().clone(), folder / _IMAGES)
    for file in sorted(folder.glob("[!.]*.behaviour")):
        stored = read_weights(file)
        if all(_agree(found[name], stored[name], share) for name, share in _TOLERANCES.items()):
            return file.stem
    name = digest(*map(tensor_digest, found.values()))
    _store(found, folder / f"{name}.behaviour")
    return name


def _store(value: object, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(value, contents := io.BytesIO())
    write_atomically(path, contents.getvalue())


@torch.enable_grad()
def _behaviour(model: nn.Module, images: Tensor) -> dict[str, Tensor]:
    seed_everything(0)
    images = images.clone().requires_grad_()
    try:
        logits = as_logits(model(images.clone()), len(images))
        shares = torch.arange(logits.numel()).sin().view(logits.shape).to(logits)
        gradients = torch.autograd.grad(logits, images, shares)[0].nan_to_num()
    except RuntimeError:  # A defence may detach the images, or pass them through NumPy.
        with torch.no_grad():
            logits = as_logits(model(images.detach()), len(images))
        gradients = torch.zeros_like(images)
    return {"logits": logits.detach().nan_to_num(0, 0, 0).cpu(), "gradients": gradients.cpu()}


def _agree(found: Tensor, stored: Tensor, tolerance: float) -> bool:
    if found.shape != stored.shape:
        return False
    return bool((found - stored).double().norm() <= tolerance * stored.double().norm())
