"""Fine-tuning a pretrained classifier, with defaults that follow the data and the backbone."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._utils.checks import check_choice
from .._utils.distributed import join_ranks
from ..datasets import Data
from ..models import Classifier, ClassifierConfig
from ..models.backbones import family, timm_defaults
from ..models.checkpoints import without_numpy
from ..models.image_records import with_unknown_images
from .classifiers import LoaderKind, fit, require_classes
from .engine import Options
from .older_runs import may_have_seen, require_own_validation_part, version_1_training_images
from .optimisers import Optimisation
from .recorded_splits import open_splits, recorded_split
from .settings import MODELS, Settings, find_method, require_effect, take_changes
from .starting_weights import Start, open_start, start_classifier

BACKBONE = "resnet18.a1_in1k"

# up to this many training images: (batch size, epochs)
_BY_SIZE = {20_000: (32, 12), 200_000: (128, 10), math.inf: (256, 10)}
_LEAST_STEPS = 100  # for which a small folder gets more epochs
_DEFAULTS: dict[str, Any] = {"augmentation": "crop-flip", "keep_best": False}
# What a method decides. The rest of an earlier model's config carries over to another method.
_OF_METHOD = "front_end", "front_end_options", "noise_std", "beta", "desaturate", "blur_sigma"


def default_optimisation(images: int, model: nn.Module) -> Optimisation:
    """How to fine-tune `model` on this many images."""
    batch_size, epochs = next(row for most, row in _BY_SIZE.items() if images <= most)
    epochs = max(epochs, math.ceil(_LEAST_STEPS / max(images // batch_size, 1)))
    # Networks without batch norm, such as ViTs, are usually fine-tuned at a tenth of the rate.
    has_batch_norm = any(isinstance(part, nn.BatchNorm2d) for part in model.modules())
    lr = 1e-3 if has_batch_norm else 1e-4
    return Optimisation("adamw", batch_size, epochs, lr, "one-cycle", 0.3, 0.01)


def fine_tune(
    data: Data,
    output: str | Path,
    method: str | None = None,
    *,
    pretrained: bool | str | Path | Classifier = True,
    dataset: str = "folder",
    options: Options | None = None,
    device: str | torch.device = "auto",
    workers: int | None = None,
    loader: LoaderKind = "own",
    **changes: Any,
) -> dict[str, Any]:
    """Fine-tune a pretrained classifier into a run folder, or resume there. Call it on every rank.

    The batch size, epochs and learning rate follow the size of the data and the kind of backbone.

    Args:
        data: Anything that `datasets.load_splits` takes, such as a folder of class folders.
        output: The run folder.
        method: One of the paper's, such as "plain" or "rblur", or a registered front end. By
            default that of the classifier that it starts from, or else "rblur".
        pretrained: True for timm's weights of `backbone`; a file with that backbone's state dict;
            or a classifier, or any name of one that `models.open_model` takes, such as an earlier
            run. The last layer is new, unless the classes are the same.
        dataset: Whose splits and noise to use: one of `datasets.DATASETS`.
        options: How the job uses its machines.
        device: As for `join_ranks`.
        workers: Decoding processes for each rank. By default, its share of the cores.
        loader: As for `train_classifier`.
        **changes: Replace fields of `Settings`, `Optimisation` or `ClassifierConfig`, by their bare
            names, such as `epochs=5`. `front_end` and `backbone` may be modules.

    Returns:
        Each checkpoint's scores, as `train` gives them. There is no "best" unless `keep_best` is
            given, since choosing an epoch by the held-out images would flatter their score.

    Raises:
        TypeError: For a change that names no field.
        ValueError: For a setting that is out of range, or weights that do not fit.
        DataError: If the data is missing or damaged, or has under two classes.
        TrainingError: As in `train`.
    """
    names = [n for n in ("front_end", "backbone") if isinstance(changes.get(n), nn.Module)]
    parts = {name: changes.pop(name) for name in names}
    changes = without_numpy(changes)
    if method is None and ("front_end" in parts or "front_end" in changes):
        method = "plain"  # so that it gets no noise that was not asked for
    with join_ranks(device) as on:
        start = open_start(pretrained)
        if start.backbone and changes.setdefault("backbone", start.backbone) != start.backbone:
            raise ValueError(f"The weights are for {start.backbone}, not {changes['backbone']}")
        method, config, preset = _method_and_model(start, dataset, method, changes.get("backbone"))
        left = _DEFAULTS | preset | changes
        config = take_changes(config, left)
        require_effect(changes, config, method)

        trained_on = getattr(start.weights, "trained_on", None)
        if trained_on is None:
            trained_on = version_1_training_images(start.weights, data)
        splits = open_splits(dataset, data, output, trained_on)
        require_classes(splits)
        if trained_on is None and may_have_seen(start.weights, splits):
            require_own_validation_part(splits)
            trained_on = with_unknown_images(None)
        torch.manual_seed(left.get("seed", 0))
        config = replace(config, classes=tuple(splits.classes))
        model = start_classifier(config, start.weights, **parts)
        model.trained_on, model.chosen_on = trained_on, getattr(start.weights, "chosen_on", None)

        # A run keeps the defaults that it began with, when an image is deleted.
        images = len(recorded_split(output).get("train", splits.train))
        optimisation = take_changes(default_optimisation(images, model.backbone), left)
        settings = Settings(
            dataset, method, config, optimisation, pretrained=bool(pretrained), **left
        )
        job = options or Options(), on, workers, loader
        return fit(model, settings, splits, output, *job, pretrained_weights=start.digest())


def _method_and_model(
    start: Start, dataset: str, method: str | None, backbone: str | None
) -> tuple[str, ClassifierConfig, dict[str, Any]]:
    """Return the method's name, the default config, and the method's changes to the defaults."""
    check_choice("dataset", dataset, MODELS)
    config = MODELS[dataset]
    if isinstance(start.weights, Classifier):
        earlier = start.weights.config
        if method is None:
            name = start.settings.get("method", earlier.front_end)
            attack = {"eps": 0.0, "attack_steps": 1}
            return name, earlier, {k: start.settings.get(k, v) for k, v in attack.items()}
        config = replace(earlier, **{name: getattr(config, name) for name in _OF_METHOD})
    else:
        backbone = backbone or BACKBONE
        stated = timm_defaults(backbone) if family(backbone) == "timm" else None
        config = replace(config, backbone=backbone, size=stated.input_size[-1] if stated else 224)
    method = method or "rblur"
    _, noisy, preset = find_method(method)
    return method, config if noisy else replace(config, noise_std=0.0), preset
