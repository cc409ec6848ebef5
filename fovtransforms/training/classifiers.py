"""Training a classifier from its settings and a data set."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import nn

from .._utils.checks import check_choice
from .._utils.distributed import join_ranks
from ..datasets import Data, DataError, Samples, Splits, make_ffcv_loader, make_loader
from ..models import Classifier, ClassifierConfig
from .engine import Engine, Options
from .given_modules import given_settings
from .loop import train
from .objectives import Classification
from .recorded_splits import keeps_best, open_splits
from .run import Batches
from .run_folder import require_same_on_all_ranks
from .settings import Settings
from .starting_weights import start_classifier

LoaderKind = Literal["own", "ffcv"]

_MOST_BAD = 0.01  # of the held-out images, as of the training images


def train_classifier(
    settings: Settings,
    data: Data,
    output: str | Path,
    options: Options | None = None,
    *,
    device: str | torch.device = "auto",
    workers: int | None = None,
    loader: LoaderKind = "own",
    front_end: nn.Module | None = None,
    backbone: nn.Module | None = None,
) -> dict[str, Any]:
    """Train a classifier into a run folder, or resume there. Call it on every rank.

    Args:
        settings: What defines the run, as from `paper_settings`.
        data: Anything that `datasets.load_splits` takes.
        output: The run folder.
        options: How the job uses its machines.
        device: As for `join_ranks`.
        workers: Decoding processes for each rank. By default, its share of the cores.
        loader: "own", or "ffcv" to take an FFCV file's training batches from `ffcv.Loader` itself.
        front_end: A module to train in place of the front end that the settings name.
        backbone: A module to train in place of the backbone that the settings name.

    Returns:
        Each checkpoint's scores, as `train` gives them. The test is on the paper's subset of the
            data's test part, if it has one. By default, "folder" data without one gives no "best".

    Raises:
        DataError: If the data is missing or damaged, or has under two classes.
        TrainingError: As in `train`.
    """
    with join_ranks(device) as on:
        splits = open_splits(settings.dataset, data, output)
        require_classes(splits)
        torch.manual_seed(settings.seed)
        config = replace(settings.model, classes=tuple(splits.classes))
        model = start_classifier(
            config, settings.pretrained, front_end=front_end, backbone=backbone
        )
        return fit(model, settings, splits, output, options or Options(), on, workers, loader)


def fit(
    model: Classifier,
    settings: Settings,
    splits: Splits,
    output: str | Path,
    options: Options,
    device: torch.device,
    workers: int | None,
    loader: LoaderKind,
    **sources: str,
) -> dict[str, Any]:
    """Train a classifier that is built. `sources` are digests of what else defines the run."""
    check_choice("loader", loader, get_args(LoaderKind))
    config, augmentation = model.config, settings.augmentation or splits.augmentation
    keep_best = settings.keep_best
    if keep_best is None:
        keep_best = keeps_best(settings.dataset, splits, output)
    record = asdict(replace(settings, model=config, augmentation=augmentation, keep_best=keep_best))
    record.update(sources)
    record["classes"] = list(record["model"].pop("classes"))
    require_same_on_all_ranks(record)
    record |= given_settings(model)  # in which a rank may keep its own number

    job: dict[str, Any] = {
        "batch_size": settings.optimisation.batch_size,
        "size": config.size,
        "workers": workers,
        "seed": settings.seed,
        "device": device,
    }
    crop = resizing_of(config)
    batches: Any
    if loader == "ffcv" and config.preset == "squash":
        raise ValueError("FFCV's loader crops, and this model takes squashed images")
    if loader == "ffcv":
        batches = make_ffcv_loader(splits.train, augmentation=augmentation, **job)
    else:
        batches = make_loader(splits.train, train=True, augmentation=augmentation, **job, **crop)
    schedule = settings.optimisation.build(model.parameters(), len(batches))
    objective = Classification(
        model,
        settings.eps,
        settings.label_smoothing,
        settings.mixup,
        settings.cutmix,
        settings.attack_steps,
    )
    return train(
        Engine(objective, schedule, device, options, settings.ema),
        batches,
        epochs=settings.optimisation.epochs,
        output=output,
        settings=record,
        validation=held_out_loader(splits.validation, **job, **crop),
        test=held_out_loader(splits.test_subset, **job, **crop),
        seed=settings.seed,
        keep_best=keep_best,
    )


def resizing_of(config: ClassifierConfig) -> dict[str, Any]:
    """The arguments of `make_loader` that resize photographs as this classifier expects."""
    return {name: getattr(config, name) for name in ("preset", "crop_ratio", "interpolation")}


def held_out_loader(samples: Samples, **job: Any) -> Batches:
    """Batches to score during a run, which names a bad image and goes on. There may be none."""
    return make_loader(samples, train=False, max_bad_share=_MOST_BAD, **job) if samples else ()


def require_classes(splits: Splits) -> None:
    """ImageNet keeps its 1,000 classes whatever is on disk, so a missing folder would not show."""
    present, path = np.unique(splits.train.labels), splits.train.store.path
    absent = [splits.classes[label] for label in np.setdiff1d(splits.test.labels, present)]
    if len(present) and absent and splits.train.store.named:
        raise DataError(
            f"{path} has no images of {len(absent)} of the classes in {splits.test.store.path}, "
            f"such as {absent[:3]}. Finish unpacking or copying it, or give both parts the same "
            "classes."
        )
    if len(present) == 1:
        raise DataError(
            f"All the training images in {path} are of one class, {splits.classes[present[0]]!r}, "
            "and a classifier needs two. Give a folder of class folders, or a table of labels."
        )
