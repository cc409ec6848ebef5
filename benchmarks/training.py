"""What R-Blur and the packed loaders cost a training step of the paper's ImageNet model.

python benchmarks/training.py --data FOLDER

FOLDER holds class folders with a few hundred JPEGs or more, which are packed and then repeated.
The cases take turns, and each figure is the median of the rounds. On a GPU, R-Blur should cost at
most 3%, and packed data should reach 90% of the rate on data that is already on the device.
"""

import argparse
import importlib.util
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch

from fovtransforms import datasets
from fovtransforms.models import Classifier
from fovtransforms.training import Classification, Engine, Options, command, paper_settings

Batch = Sequence[torch.Tensor]


def make_engine(method: str, arguments: argparse.Namespace) -> Engine:
    settings = paper_settings("imagenet", method, backbone=arguments.backbone, size=arguments.size)
    model = Classifier(replace(settings.model, classes=tuple(datasets.imagenet_classes())))
    schedule = settings.optimisation.build(model.parameters(), steps_per_epoch=100_000)
    options = Options(compile=arguments.compile)
    return Engine(Classification(model), schedule, arguments.device, options)


def stream(path: Path, arguments: argparse.Namespace) -> Iterator[Batch]:
    """Return one epoch that is long enough for the whole benchmark."""
    samples = datasets.open_samples(path)
    batches = arguments.rounds * (arguments.drain + arguments.warm_up + arguments.steps)
    loader = datasets.make_loader(
        samples.select(np.arange(batches * arguments.batch_size) % len(samples)),
        batch_size=arguments.batch_size,
        train=True,
        size=arguments.size,
        workers=arguments.workers,
        device=arguments.device,
    )
    return iter(loader)


def seconds_per_step(
    step: Callable[[Batch], object], batches: Iterator[Batch], arguments: argparse.Namespace
) -> float:
    def run(steps: int) -> float:
        for _ in range(steps):
            step(next(batches))
        if arguments.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    # Batches that were prefetched during the other cases would hide a slow loader.
    for _ in range(arguments.drain):
        next(batches)
    start = run(arguments.warm_up)
    return (run(arguments.steps) - start) / arguments.steps


def report(rounds: dict[str, list[float]]) -> None:
    """Print each case's rate and range, then the ratios that have targets."""
    median = {name: statistics.median(rates) for name, rates in rounds.items()}
    for name, rates in rounds.items():
        print(f"{name:26}{median[name]:12,.1f} images/s ({min(rates):,.1f}–{max(rates):,.1f})")
    plain, rblur, front_end, *_ = median.values()
    print(f"R-Blur changes a step's time by {plain / rblur - 1:+.1%}")
    print(f"Its front end alone takes {plain / front_end:.2%} of a plain step")
    for name in list(median)[3:]:
        print(f"{name}: {median[name] / rblur:.0%} of the rate on the device")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", required=True, type=Path)
    add("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--backbone", default="xresnet-18-2")
    add("--size", type=int, default=224)
    add("--batch-size", type=int, default=256)
    add("--workers", type=int, help="by default, the loader's choice")
    add("--compile", action="store_true")
    add("--rounds", type=int, default=3)
    add("--steps", type=int, default=100, help="timed in each round")
    add("--warm-up", type=int, default=10, help="untimed steps before those")
    add("--drain", type=int, default=64, help="batches dropped first: over twice the workers")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    plain, rblur = make_engine("plain", arguments), make_engine("rblur", arguments)
    with tempfile.TemporaryDirectory() as scratch, command.plain_errors():
        paths = {"folder": arguments.data}
        for format in filter(importlib.util.find_spec, datasets.FORMATS):
            paths[format] = Path(scratch, format)
            datasets.pack(arguments.data, paths[format], format, progress=False)

        resident = itertools.repeat(next(stream(arguments.data, arguments)))
        front_end = cast(Classifier, rblur.model).views
        cases: dict[str, tuple[Callable[[Batch], object], Iterator[Batch]]] = {
            "plain, on the device": (plain.step, resident),
            "R-Blur, on the device": (rblur.step, resident),
            "R-Blur's front end alone": (lambda batch: front_end(batch[0]), resident),
        }
        for name, path in paths.items():
            cases[f"R-Blur, from {name}"] = (rblur.step, stream(path, arguments))
        rounds: dict[str, list[float]] = {name: [] for name in cases}
        for _, name in itertools.product(range(arguments.rounds), cases):
            rounds[name].append(arguments.batch_size / seconds_per_step(*cases[name], arguments))

    on_gpu = arguments.device.type == "cuda"
    machine = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    mode = "compiled" if arguments.compile else "eager"
    print(f"{arguments.backbone} at {arguments.size}, batch {arguments.batch_size}, {machine}")
    print(f"torch {torch.__version__}, {rblur.dtype}, {mode}")
    report(rounds)


if __name__ == "__main__":
    main()
