"""What R-Blur and the loaders cost a training step of the paper's ImageNet model."""

import itertools
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import cast

import numpy as np
import torch
from timing import Builder, Case, Elapsed, Race, clock

from fovtransforms import datasets
from fovtransforms.datasets.loading.workers import available_cores
from fovtransforms.models import Classifier
from fovtransforms.training import Classification, Engine, Options, paper_settings

from .inputs import batch_size, model_side, photographs

Batch = Sequence[torch.Tensor]

_BATCHES_AN_EPOCH = 2000  # so that no timing meets the start of one


def _engine(method: str, options: Namespace) -> Engine:
    settings = paper_settings(
        "imagenet", method, backbone=options.backbone, size=model_side(options)
    )
    model = Classifier(replace(settings.model, classes=tuple(datasets.imagenet_classes())))
    schedule = settings.optimisation.build(model.parameters(), steps_per_epoch=100_000)
    return Engine(Classification(model), schedule, options.device, Options(compile=options.compile))


def _stream(path: Path, count: int, options: Namespace) -> Iterator[Batch]:
    samples = datasets.open_samples(path)
    loader = datasets.make_loader(
        samples.select(np.arange(_BATCHES_AN_EPOCH * count) % len(samples)),
        batch_size=count,
        train=True,
        size=model_side(options),
        workers=options.workers,
        device=options.device,
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))


def _time_step(
    step: Callable[[Batch], object], batches: Iterator[Batch], options: Namespace
) -> Elapsed:
    def run(steps: int) -> float:
        for batch in itertools.islice(batches, steps):
            step(batch)
        return clock(options)

    # Batches that were prefetched during the other cases would hide a slow loader.
    for _ in range(2 * (options.workers or available_cores()) + 8):
        next(batches)
    warm_up, steps = (5, 5 if options.quick else 50) if options.on_gpu else (0, 1)
    start = run(warm_up)
    return Elapsed((run(steps) - start) / steps)


def _race(options: Namespace) -> Race:
    plain, rblur = _engine("plain", options), _engine("rblur", options)
    count = batch_size(options, 4, 256)
    folder = photographs(options, 64 if options.quick else 512)
    # Any loader keeps up with a CPU, so there one will do.
    paths = {"a folder": folder} if options.on_gpu else {}
    for format in filter(find_spec, datasets.FORMATS if options.on_gpu else ["webdataset"]):
        paths[format] = options.scratch / f"training-{format}"
        datasets.pack(folder, paths[format], format, progress=False)

    resident = itertools.repeat(next(_stream(folder, count, options)))
    front_end = cast(Classifier, rblur.model).views
    steps: dict[str, tuple[Callable[[Batch], object], Iterator[Batch]]] = {
        "R-Blur": (rblur.step, resident),
        "R-Blur's front end alone": (lambda batch: front_end(batch[0]), resident),
    }
    for name, path in paths.items():
        steps[f"R-Blur, from {name}"] = rblur.step, _stream(path, count, options)
    floor = "a plain step", partial(_time_step, plain.step, resident, options)
    cases = [
        Case(name, partial(_time_step, *step, options), count, floor)
        for name, step in steps.items()
    ]
    detail = (
        f"{options.backbone} at {model_side(options)}, in {rblur.dtype}, "
        f"{'compiled' if options.compile else 'eager'}. The batch is already on the "
        "device unless a case names its source."
    )
    return Race("training", detail, cases, steady=True)


def races(options: Namespace) -> list[Builder]:
    return [partial(_race, options)]
