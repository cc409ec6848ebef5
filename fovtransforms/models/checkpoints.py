"""Checkpoints: tensors and plain data, written atomically and read without running code."""

import copy
import dataclasses
import io
import json
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from .._utils.atomic_files import write_atomically
from .active import BoxRegressor, BoxRegressorConfig, Falcon, FalconConfig, GFNet, GFNetConfig
from .classifier import Classifier
from .config import ClassifierConfig
from .fixations import POLICIES
from .gaze import GazeConfig, GazeModel
from .image_records import image_records, restore_image_records, unflattened
from .scanpaths import Scanpaths, use_scanpaths
from .weights.files import read_weights
from .weights.foreign import fill

FORMAT_VERSION = 1
BEST = "best.pt"
LAST = "last.pt"
DESCRIPTION = "config.json"  # with the next two, an exported folder
SAFETENSORS = "model.safetensors"
FINGERPRINTS = "fingerprints.safetensors"
_GAZE = "gaze_model."  # before the names of the weights of a classifier's scanpath policy

# What a checkpoint can hold. Each model is built from one dataclass, which it keeps as `.config`.
# Files store its fields, so never rename one. A model whose constructor takes something else has a
# `from_config`.
KINDS: dict[str, tuple[type[nn.Module], type]] = {
    "classifier": (Classifier, ClassifierConfig),
    "gaze": (GazeModel, GazeConfig),
    "falcon": (Falcon, FalconConfig),
    "gfnet": (GFNet, GFNetConfig),
    "box regressor": (BoxRegressor, BoxRegressorConfig),
}


def describe(model: nn.Module) -> dict[str, Any]:
    """Return all that `rebuild` needs but the weights, as JSON data.

    Raises a TypeError if `rebuild` could not give the same model back.
    """
    description = {
        "fovtransforms_format": FORMAT_VERSION,
        "kind": kind_of(model),
        "config": dataclasses.asdict(cast(Any, model.config)),
    }
    if isinstance(model, Classifier) and isinstance(model.policy, Scanpaths):
        gaze = describe(model.policy.gaze_model)
        description["scanpaths"] = {"count": model.policy.count, "gaze_model": gaze}
    elif isinstance(model, Classifier) and model.foveated:
        description["config"] = dataclasses.asdict(model.config) | {"fixations": _policy_of(model)}
    return without_numpy(description)


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Return the weights that `rebuild` needs: the state dict, and that of any gaze model."""
    return model.state_dict() | _gaze_weights(model)


def rebuild(description: dict[str, Any], weights: dict[str, Tensor], **changes: Any) -> Any:
    """Return the model that `describe` and `weights_of` were given. `changes` are as for `load`."""
    model_type, config_type = KINDS[description["kind"]]
    if newer := description["config"].keys() - {f.name for f in dataclasses.fields(config_type)}:
        raise ValueError(f"This model's config has {sorted(newer)}: upgrade fovtransforms")
    names = ("front_end", "backbone") if model_type is Classifier else ()
    parts = {name: changes.pop(name) for name in names if isinstance(changes.get(name), nn.Module)}
    build = getattr(model_type, "from_config", model_type)
    with torch.random.fork_rng(devices=[]):  # initial weights must not use up the caller's draws
        model: Any = build(config_type(**description["config"] | changes), **parts)

    gaze_names = [name for name in weights if name.startswith(_GAZE)]
    own = copy.copy(weights)  # which keeps a state dict's versions
    gaze = {name.removeprefix(_GAZE): own.pop(name) for name in gaze_names}
    fill(model, own, "The checkpoint")
    if (scanpaths := description.get("scanpaths")) and "fixations" not in changes:
        use_scanpaths(model, rebuild(scanpaths["gaze_model"], gaze), scanpaths["count"])
    return model.eval()


def kind_of(model: nn.Module) -> str:
    """Return the key of `model` in `KINDS`; a TypeError if it cannot be saved."""
    if reason := getattr(model, "why_unsaveable", None):
        raise TypeError(reason)
    for kind, (model_type, _) in KINDS.items():
        if type(model) is model_type:
            return kind
    raise TypeError(
        f"A {type(model).__name__} is not among the kinds of model: {list(KINDS)}. To save a "
        "network of your own, make it a backbone: Classifier(config, backbone=network)"
    )


def _policy_of(classifier: Classifier) -> str:
    for name, policy in POLICIES.items():
        if policy is classifier.policy:
            return name
    raise TypeError(
        "A checkpoint holds no code, so it would lose this classifier's policy. Save it after "
        'set_views(fixations="five"), and set its policy again after loading'
    )


def _gaze_weights(model: nn.Module) -> dict[str, Tensor]:
    policy = getattr(model, "policy", None)
    return policy.gaze_model.state_dict(prefix=_GAZE) if isinstance(policy, Scanpaths) else {}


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
    """Write a checkpoint for `load`.

    It holds the model's config, its weights, any scanpath policy, and the fingerprints in
    `trained_on` and `chosen_on`.

    Args:
        model: A `Classifier`, `GazeModel`, `Falcon` or `GFNet`, on any device.
        path: The file, which is replaced whole or not at all. Any missing folder is made.
        **extras: Tensors or plain data to store beside the model.

    Raises:
        TypeError: If `load` would refuse the file or give another model, as for a policy that is a
            function of your own. Nothing is then written.
        OSError: If the file cannot be written.
    """
    checkpoint = describe(model) | {
        "weights": model.state_dict(),
        "gaze_weights": _gaze_weights(model),
    }
    checkpoint |= image_records(model)
    contents = io.BytesIO()  # writing to a file, torch hides a full disk behind its own error
    torch.save(without_numpy(checkpoint | extras), contents)
    contents.seek(0)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(contents):
        raise TypeError(f"A checkpoint holds only tensors and plain data, not {sorted(unsafe)}")
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, contents.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the contents of a checkpoint file, on the CPU; a ValueError if it is not one."""
    return _checked(read_weights(path), path)


def _checked(description: Any, path: Path) -> dict[str, Any]:
    version = description.get("fovtransforms_format") if isinstance(description, dict) else None
    if version is None:
        raise ValueError(
            f"{path} is not a fovtransforms checkpoint. A timm architecture's weights open as "
            "ARCHITECTURE=FILE. recipes/import_published.py converts the R-Blur authors' files, "
            "and recipes/import_active.py FALcon's and GFNet's"
        )
    if version > FORMAT_VERSION or description["kind"] not in KINDS:
        raise ValueError(
            f"{path} holds a {description['kind']} in format {version}: upgrade fovtransforms"
        )
    return description


def load(path: str | Path, **changes: Any) -> Any:
    """Open a saved model. Nothing in the file is run.

    Args:
        path: A checkpoint; a run folder, which gives its `best.pt` if it has one, and otherwise its
            `last.pt`; or a folder from `export`.
        **changes: Replace fields of the model's config, as in `load(run, viewing_distance=0)`.
            `fixations` also replaces a saved scanpath policy. A classifier that was passed its
            `front_end` or `backbone` as a module takes one like it here, for the saved weights.

    Returns:
        The model, of the kind that was saved, on the CPU and in evaluation mode.

    Raises:
        FileNotFoundError: If there is no such file, or the folder holds no model.
        TypeError: For a change that names no field of the config.
        ValueError: If the file is damaged, another program's or a later release's, or names a front
            end or backbone that has not been registered.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        found = [path / name for name in (BEST, LAST, SAFETENSORS) if (path / name).exists()]
        if not found:
            raise FileNotFoundError(f"{path} holds neither {BEST} nor {LAST}, nor {SAFETENSORS}")
        path = found[0]
    if path.name == SAFETENSORS:
        description = _checked(json.loads(path.with_name(DESCRIPTION).read_bytes()), path)
        model = rebuild(description, read_weights(path), **changes)
        if (file := path.with_name(FINGERPRINTS)).exists():
            restore_image_records(model, unflattened(read_weights(file)))
        return model

    checkpoint = read_checkpoint(path)
    checkpoint["weights"].update(checkpoint.get("gaze_weights", {}))
    model = rebuild(checkpoint, checkpoint["weights"], **changes)
    restore_image_records(model, checkpoint)
    match checkpoint:  # Up to 0.2.0 a run kept no fingerprints. They can be found from this.
        case {"settings": {"dataset": dataset, "data": {"data_digest": digest} as data}} if (
            "trained_on" not in checkpoint
        ):
            model.version_1_data = dataset, digest, data["training_images"]
    return model
