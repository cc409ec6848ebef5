"""A folder of LGV's snapshots, read one at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import torch
from torch import nn

from .._utils.imagenet import imagenet_classes
from ..models import Classifier, ClassifierConfig, load
from ..models.checkpoints import BEST, LAST
from ..models.state import copy_modules
from ..models.weights.files import read_weights

SNAPSHOTS = "snapshots"  # within the run folder that collected them
PUBLISHED_BACKBONE = "resnet50.tv_in1k"


def _read(path: Path) -> dict[str, Any]:
    stored = read_weights(path)
    if not isinstance(stored, dict) or not stored.keys() & {"fovtransforms_format", "state_dict"}:
        raise ValueError(f"{path} is no fovtransforms checkpoint, and has no 'state_dict' entry")
    return stored


class Snapshots(Sequence[nn.Module]):
    """A sequence of models that stay on disk, as `load_snapshots` returns it.

    Indexing reads one model from its file, and raises a ValueError if that does not fit.

    Args:
        paths: A file of weights for each model.
        first: The first model. The others take its architecture, device and dtype.
    """

    def __init__(self, paths: Sequence[Path], first: nn.Module) -> None:
        self.paths, self.first = list(paths), first

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, index: int) -> nn.Module: ...
    @overload
    def __getitem__(self, index: slice) -> "Snapshots": ...
    def __getitem__(self, index: int | slice) -> "nn.Module | Snapshots":
        if isinstance(index, slice):
            return Snapshots(self.paths[index], self.first)
        path, like = self.paths[index], next(self.first.parameters())
        stored = _read(path)
        # Only the modules are copied, since the file's tensors then take the place of these.
        model = copy_modules(self.first)
        try:
            if "fovtransforms_format" in stored:
                model.load_state_dict(stored["weights"], assign=True)
            else:
                weights = {k.removeprefix("module."): v for k, v in stored["state_dict"].items()}
                model.get_submodule("backbone").load_state_dict(weights, assign=True)
        except RuntimeError as error:
            raise ValueError(
                f"{path} holds another architecture than the folder's first file, or than "
                f"`backbone` if it is a published one: {str(error)[:300]}"
            ) from error
        return model.to(like)


def load_snapshots(
    folder: str | Path, device: torch.device | str = "cpu", backbone: str = PUBLISHED_BACKBONE
) -> Snapshots:
    """Open the snapshots in `folder` for `lgv`, in order of name. No file's code is run.

    Each is a model from [0, 1] images to logits. It is read when it is asked for, so an attack
    holds two models however many there are. `list(snapshots)` holds them all instead.

    Args:
        folder: What `recipes/collect_lgv.py` wrote, or the published layout: `.pt` files with an
            ImageNet classifier's weights under "state_dict".
        device: Where the models are put.
        backbone: The timm name of the published files' architecture and normalisation.

    Raises:
        FileNotFoundError: There are no snapshots.
        ValueError: Here or when it is read, naming a file that is damaged or does not fit.
    """
    folder = Path(folder).expanduser()
    within = folder / SNAPSHOTS if (folder / SNAPSHOTS).is_dir() else folder
    paths = sorted(path for path in within.glob("[!.]*.pt") if path.name not in (BEST, LAST))
    if not paths:
        raise FileNotFoundError(
            f"There are no snapshots (*.pt) in {within}. recipes/collect_lgv.py collects them"
        )
    if "fovtransforms_format" in _read(paths[0]):
        model = load(paths[0])
    else:
        with torch.random.fork_rng(devices=[]):  # initial weights must not use the caller's draws
            model = Classifier(ClassifierConfig(tuple(imagenet_classes()), backbone))
        model = Snapshots(paths, model)[0]
    return Snapshots(paths, model.to(device).eval().requires_grad_(False))
