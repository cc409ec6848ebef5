"""Fine-tune plain, noise-only and R-Blur models on a few of CIFAR-10's images, and attack them.

python benchmarks/fine_tuning.py --cifar DIR --output DIR

Each model is trained by `fovtransforms train`, with its defaults and with a reference recipe, on a
folder of that many images, of which the command holds out a tenth. All figures are from test
images, which nothing is trained or chosen on. A rerun resumes in the output folder.
"""

import argparse
import multiprocessing
import shlex
import shutil
import time
from collections import defaultdict
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from rows import table

from fovtransforms import datasets, evaluation
from fovtransforms._utils.arguments import make_parser
from fovtransforms.cli import train

METHODS = "plain", "gnoise", "rblur"
BUDGETS = 0.002, 0.004
RECIPES = {
    "default": "",
    "reference": "--optimiser adamw --schedule one-cycle --warm-up 0.3 --lr 1e-3 --batch-size 32 "
    "--epochs 12 --weight-decay 0.01 --augmentation crop-flip --label-smoothing 0 --ema 0",
}


class Trial(NamedTuple):
    images: int
    method: str
    recipe: str
    seed: int


def copy_images(samples: datasets.Samples, folder: Path) -> None:
    for id, label in zip(samples.ids.tolist(), samples.labels, strict=True):
        (place := folder / samples.classes[label]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(samples.store.locate(id), place / Path(samples.name(id)).name)


def measure(arguments: argparse.Namespace, trial: Trial) -> tuple[Trial, list[float]]:
    """Return the accuracy in percent, clean and at each budget."""
    torch.set_num_threads(1)
    run = arguments.output / "runs" / "-".join(map(str, trial))
    run.mkdir(parents=True, exist_ok=True)
    flags = {
        "data": arguments.output / f"train-{trial.images}",
        "output": run,
        "pretrained": arguments.pretrained,
        "method": trial.method,
        "seed": trial.seed,
        "size": arguments.size,
        "device": arguments.device,
        "workers": 0,
    }
    words = [f"--{name}={value}" for name, value in flags.items()]
    with (run / "terminal.txt").open("a") as log, redirect_stderr(log):
        train.main([*words, "--no-tensorboard", *shlex.split(arguments.recipes[trial.recipe])])
    result = evaluation.evaluate(
        run,
        arguments.output / f"test-{arguments.test_images}",
        evaluation.Protocol(attack="apgd", budgets=arguments.budgets, check=False),
        run / "results",
        batch_size=100,
        device=arguments.device,
        workers=0,
        progress=False,
    )
    accuracies = result.accuracy(), *(result.accuracy(eps) for eps in arguments.budgets)
    return trial, [100 * accuracy.value for accuracy in accuracies]


def try_to_measure(arguments: argparse.Namespace, trial: Trial) -> tuple[Trial, list[float]]:
    try:
        return measure(arguments, trial)
    except SystemExit as stop:  # which would leave the pool waiting for this process
        raise RuntimeError(f"{trial}: {stop}") from None


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--cifar", required=True, type=Path, help="class folders, under train/ and test/")
    add("--output", required=True, type=Path)
    add("--pretrained", default="resnet18.a1_in1k", help="as in training (%(default)s)")
    add("--images", type=int, nargs="+", default=[400, 4000], help="in the training folders")
    add("--test-images", type=int, default=1000)
    add("--size", type=int, default=128)
    add("--methods", nargs="+", default=METHODS)
    add("--budgets", type=float, nargs="+", default=BUDGETS, help="of APGD-25, in L∞")
    add("--seeds", type=int, default=1, help="runs that each figure is the mean of")
    add("--recipes", nargs="+", default=RECIPES, metavar="NAME[=FLAGS]", help="(default reference)")
    add("--device", default="auto")
    add("--jobs", type=int, default=1, help="trials side by side")
    arguments = parser.parse_args()
    named = [recipe.partition("=") for recipe in arguments.recipes]
    if unknown := [name for name, _, flags in named if not flags and name not in RECIPES]:
        parser.error(f"there is no recipe {unknown[0]!r}: give its flags, as {unknown[0]}=FLAGS")
    arguments.recipes = {name: flags or RECIPES[name] for name, _, flags in named}
    return arguments


def main() -> None:
    arguments = parse_arguments()
    for part, counts in (("train", arguments.images), ("test", [arguments.test_images])):
        samples = datasets.open_samples(arguments.cifar / part)
        for count in counts:
            copy_images(
                datasets.balanced_subset(samples, count), arguments.output / f"{part}-{count}"
            )
    trials = [
        Trial(images, method, recipe, seed)
        for images in sorted(arguments.images, reverse=True)  # the longest first
        for method in arguments.methods
        for recipe in arguments.recipes
        for seed in range(arguments.seeds)
    ]
    found, start = defaultdict(list), time.monotonic()
    with multiprocessing.get_context("spawn").Pool(arguments.jobs) as pool:
        for trial, figures in pool.imap_unordered(partial(try_to_measure, arguments), trials):
            found[trial[:3]].append(figures)
            print(f"{time.monotonic() - start:.0f} s  {trial}  {np.round(figures, 1)}", flush=True)

    heads = ["Images:", "Method", "Settings", "Clean:"]
    heads += [f"APGD at {eps}:" for eps in arguments.budgets]
    rows = sorted(dict.fromkeys(trial[:3] for trial in trials), key=lambda row: row[0])
    lines = [[*map(str, row), *(f"{x:.1f}" for x in np.mean(found[row], axis=0))] for row in rows]
    print(f"\n{table(heads, lines)}")


if __name__ == "__main__":
    main()
