"""Checkpoints: tensors and plain data, written atomically and read without running code."""

import dataclasses
import io
import pickle
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from .._utils.atomic_files import write_atomically
from .active import BoxRegressor, BoxRegressorConfig, Falcon, FalconConfig, GFNet, GFNetConfig
from .classifier import Classifier, ClassifierConfig
from .gaze import GazeConfig, GazeModel

FORMAT_VERSION = 1
BEST = "best.pt"
LAST = "last.pt"

# What a checkpoint can hold. Each model is built from one dataclass, which it keeps as `.config`.
# One whose constructor takes something else has a `from_config`.
KINDS: dict[str, tuple[type[nn.Module], type]] = {
    "classifier": (Classifier, ClassifierConfig),
    "gaze": (GazeModel, GazeConfig),
    "falcon": (Falcon, FalconConfig),
    "gfnet": (GFNet, GFNetConfig),
    "box regressor": (BoxRegressor, BoxRegressorConfig),
}


def kind_of(model: nn.Module) -> str:
    """Return the key of `model` in `KINDS`; a TypeError if it cannot be saved."""
    if reason := getattr(model, "why_unsaveable", None):
        raise TypeError(reason)
    for kind, (model_type, _) in KINDS.items():
        if type(model) is model_type:
            return kind
    raise TypeError(f"A {type(model).__name__} is not among the kinds of model: {list(KINDS)}")


def without_numpy(value: Any) -> Any:
    """Turn NumPy's scalars, as in a sweep over `np.logspace`, into Python's, at any depth."""
    if isinstance(value, np.generic):
        return value.item()
    if type(value) is dict:
        return {key: without_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(without_numpy, value))
    return value


def save(model: nn.Module, path: str | Path, **extras: Any) -> None:
    """Write `model` for `load`. `extras`, tensors or plain data, are stored beside it.

    Makes any missing folder. Raises a TypeError, and writes nothing, if `load` would refuse the
    file.
    """
    kind, config = kind_of(model), cast(Any, model.config)
    checkpoint = {
        "fovtransforms_format": FORMAT_VERSION,
        "kind": kind,
        "config": dataclasses.asdict(config),
        "weights": model.state_dict(),
    }
    contents = io.BytesIO()  # writing to a file, torch hides a full disk behind its own error
    torch.save(without_numpy(checkpoint | extras), contents)
    contents.seek(0)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(contents):
        raise TypeError(f"A checkpoint holds only tensors and plain data, not {sorted(unsafe)}")
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, contents.getvalue())


def read_tensors(path: Path, device: torch.device | str = "cpu") -> Any:
    """Return what `torch.save` wrote; a ValueError unless it is all tensors and plain data."""
    with path.open("rb") as file:
        try:
            return torch.load(file, map_location=device, weights_only=True)
        except torch.OutOfMemoryError:
            raise
        except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError) as error:
            raise ValueError(
                f"{path} is damaged, or is not a fovtransforms checkpoint: those hold no more than "
                "tensors and data"
            ) from error


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the contents of a checkpoint file, on the CPU; a ValueError if it is not one."""
    checkpoint = read_tensors(path)
    version = checkpoint.get("fovtransforms_format") if isinstance(checkpoint, dict) else None
    if version is None:
        raise ValueError(
            f"{path} is not a fovtransforms checkpoint. recipes/import_published.py converts the "
            "R-Blur authors' files, and recipes/import_active.py FALcon's and GFNet's"
        )
    if version > FORMAT_VERSION or checkpoint["kind"] not in KINDS:
        raise ValueError(
            f"{path} holds a {checkpoint['kind']} in format {version}: upgrade fovtransforms"
        )
    return checkpoint


def load(path: str | Path, **changes: Any) -> Any:
    """Return the model in a checkpoint or run folder, on the CPU and in evaluation mode.

    It takes images in [0, 1] and gives logits. A run folder gives its best checkpoint, or its last
    if it has not been validated. `changes` replace fields of the model's config, as in
    `load(run, fixations="center", viewing_distance=0)`.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        found = [path / name for name in (BEST, LAST) if (path / name).exists()]
        if not found:
            raise FileNotFoundError(f"{path} holds neither {BEST} nor {LAST}")
        path = found[0]
    checkpoint = read_checkpoint(path)
    model_type, config_type = KINDS[checkpoint["kind"]]
    build = getattr(model_type, "from_config", model_type)
    with torch.random.fork_rng(devices=[]):  # initial weights must not use up the caller's draws
        model = build(config_type(**checkpoint["config"] | changes))
    model.load_state_dict(checkpoint["weights"])
    return model.eval()
