"""Training a classifier from its settings and a data set on disk."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._utils.distributed import join_ranks
from ..datasets import DataError, Splits, imagenet_classes, load_splits, make_loader
from ..models import Classifier, ClassifierConfig, load
from .engine import Engine, Options
from .identity import identify
from .loop import train
from .objectives import Classification
from .run_folder import require_same_on_all_ranks
from .settings import Settings


def load_classifier(path: str | Path) -> Classifier:
    """Return the model in a run folder or checkpoint; a ValueError if it is of another kind."""
    model = load(path)
    if not isinstance(model, Classifier):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a classifier")
    return model


def open_classifier(name: str | Path, size: int = 224) -> Classifier:
    """Return the classifier at a path, or else timm's for ImageNet, which takes crops of `size`."""
    if isinstance(name, Path) or "/" in name or Path(name).exists():
        return load_classifier(name)
    return Classifier(ClassifierConfig(tuple(imagenet_classes()), name, size), pretrained=True)


def train_classifier(
    settings: Settings,
    data: str | Path,
    output: str | Path,
    options: Options | None = None,
    *,
    device: str = "auto",
    workers: int | None = None,
) -> dict[str, Any]:
    """Train on the data set under `data` into the run folder `output`, or resume there.

    Under torchrun, call it on every rank. `workers` is the number of decoding processes for each
    rank. Returns the scores that `train` does, with the paper's test subset as the test.
    """
    with join_ranks(device) as on:
        splits = load_splits(settings.dataset, data)
        config = replace(settings.model, classes=tuple(splits.classes))
        augmentation = settings.augmentation or splits.augmentation
        settings = replace(settings, model=config, augmentation=augmentation)
        batches = partial(
            make_loader,
            batch_size=settings.optimisation.batch_size,
            size=config.size,
            preset=splits.preset,
            workers=workers,
            seed=settings.seed,
            device=on,
        )
        loader = batches(splits.train, train=True, augmentation=augmentation)
        has_test = splits.test is not splits.validation

        record = asdict(settings) | {"data": identify(splits.train)}
        record["classes"] = list(record["model"].pop("classes"))
        held_out = {"validation_images": len(splits.validation), "test_images": len(splits.test)}
        require_same_on_all_ranks(record | held_out)
        _require_every_tested_class(splits)

        torch.manual_seed(settings.seed)
        model = Classifier(config, settings.pretrained)
        schedule = settings.optimisation.build(model.parameters(), len(loader))
        engine = Engine(Classification(model, settings.eps), schedule, on, options or Options())
        return train(
            engine,
            loader,
            epochs=settings.optimisation.epochs,
            output=output,
            settings=record,
            validation=batches(splits.validation, train=False) if len(splits.validation) else (),
            test=batches(splits.test_subset, train=False) if has_test else None,
            seed=settings.seed,
        )


def _require_every_tested_class(splits: Splits) -> None:
    """ImageNet keeps its 1,000 classes whatever is on disk, so a missing folder would not show."""
    absent = [splits.classes[i] for i in np.setdiff1d(splits.test.labels, splits.train.labels)]
    if absent and splits.train.store.named:
        raise DataError(
            f"{splits.train.store.path} has no images of {len(absent)} of the classes in "
            f"{splits.test.store.path}, such as {absent[:3]}. Finish unpacking or copying it, or "
            "give both parts the same classes."
        )
