"""Writing a model for other programs and other people."""

import json
from pathlib import Path
from typing import cast

import torch
from torch import nn

from .._utils.atomic_files import replacing, write_atomically
from .._utils.extras import require
from .attributes import crop_of
from .checkpoints import DESCRIPTION, FINGERPRINTS, SAFETENSORS, describe, weights_of
from .classifier import Classifier
from .fixations import SeeingPolicy
from .graph_formats import FORMATS, Run
from .image_records import flattened, image_records
from .model_card import model_card
from .state import private_copy

_TOLERANCE = 1e-3  # of the largest logit, or of 1: far above rounding, and below any real fault


def export(
    model: nn.Module, path: str | Path, *, native: bool = False, overwrite: bool = False
) -> float | None:
    """Write a model, as it is in evaluation, in the format that `path` names.

    A file holds the whole classifier: noise, front end, fixations, normalisation and backbone. It
    maps float32 `[B, 3, size, size]` in [0, 1] to logits, for any B, and runs without
    fovtransforms. It is read back and compared with the model before it is kept.

    Args:
        model: A `Classifier`, on any device; for a folder, anything that `save` takes.
        path: A file that ends in .onnx, .pt2 (`torch.export`) or .ts (TorchScript). Or a folder,
            which `load` opens, for safetensors, a config and a model card. Only a folder keeps the
            fingerprints by which evaluation leaves out the model's training images.
        native: Keep fovtransforms' own kernels in a .pt2 or .ts file. Its front end is then many
            times faster, but fovtransforms must be imported before the file is loaded.
        overwrite: Replace an earlier export.

    Returns:
        The largest difference between the file's logits and the model's; None for a folder.

    Raises:
        FileExistsError: If `path` is taken.
        ValueError: For another suffix, or a model that the format cannot hold or gives other
            logits for. Nothing is then written.
    """
    path = Path(path).expanduser()
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix not in FORMATS and suffix[1:].isalpha():
        raise ValueError(f"{path} must end in {', '.join(FORMATS)}, or name a folder")
    if native and suffix not in (".pt2", ".ts"):
        raise ValueError("Only .pt2 and .ts files can keep the native kernels")
    _require_vacant(path, overwrite)
    if suffix in FORMATS:
        return _write_file(_exportable(model), path, native)
    _write_folder(model, path)
    return None


def _require_vacant(path: Path, overwrite: bool) -> None:
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if path.is_dir() and not (path / SAFETENSORS).exists():
        raise FileExistsError(f"{path} holds other files: name a new or an empty folder")
    if not overwrite:
        raise FileExistsError(f"{path} exists already: name another, or allow it with --overwrite")


def _write_folder(model: nn.Module, folder: Path) -> None:
    safetensors = require("safetensors.torch", "export")
    try:
        description = describe(model)
    except TypeError as error:
        raise ValueError(str(error)) from None
    folder.mkdir(parents=True, exist_ok=True)
    files = {SAFETENSORS: weights_of(model), FINGERPRINTS: flattened(image_records(model))}
    for file, tensors in files.items():
        # Copies, since safetensors refuses tensors that are tied.
        copies = {name: t.to("cpu", copy=True).contiguous() for name, t in tensors.items()}
        write_atomically(folder / file, safetensors.save(copies, {"format": "pt"}))
    write_atomically(folder / DESCRIPTION, json.dumps(description, indent=2).encode())
    write_atomically(folder / "README.md", model_card(description).encode())


def _exportable(model: nn.Module) -> Classifier:
    """A float32 copy on the CPU, in evaluation mode."""
    if not isinstance(model, Classifier):
        raise ValueError(
            f"Only a Classifier exports as one file, not a {type(model).__name__}. Export FALcon, "
            "GFNet and gaze models as a folder; make any other network a Classifier's backbone"
        )
    if model.foveated and isinstance(model.policy, SeeingPolicy):
        raise ValueError(
            "A file cannot hold this classifier's scanpaths. Export it as a folder, or with "
            'fixed points: --fixations five, or set_views(fixations="five")'
        )
    copied = private_copy(model).to("cpu", torch.float32)
    copied.trained_on = copied.chosen_on = None
    return cast(Classifier, copied.requires_grad_(False))


def _write_file(model: Classifier, path: Path, native: bool) -> float:
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(6, 3, model.size, model.size, generator=generator)
    facts = {"classes": model.classes, **crop_of(model)._asdict()}
    graph_format = FORMATS[path.suffix.lower()]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        try:
            graph_format.write(model, images[:2], partial, json.dumps(facts), native)
            run = graph_format.read(partial)
        except (ImportError, OSError):
            raise
        except Exception as error:  # each tracer and runtime has its own kinds
            raise ValueError(
                f"{graph_format.name} cannot hold this model; a folder or another format may. "
                f"{_first_cause(error)}"
            ) from error
        return max(_difference(model, run, batch) for batch in (images[2:3], images[3:]))


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).strip()[:600]


def _difference(model: Classifier, run: Run, images: torch.Tensor) -> float:
    expected = model(images)
    try:
        difference = float((run(images) - expected).abs().max())
    except Exception as error:
        raise ValueError(
            f"The exported model fails on a batch of {len(images)}. Its code must take the batch "
            f"size as images.shape[0], not len(images). {_first_cause(error)}"
        ) from error
    if not difference <= _TOLERANCE * max(float(expected.abs().max()), 1):
        raise ValueError(
            f"The exported model's logits are off by {difference:.3g}. In evaluation a model must "
            "be finite, draw no random numbers, and not branch on its images or their number"
        )
    return difference
