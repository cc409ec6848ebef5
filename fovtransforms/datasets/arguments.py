"""The flags by which scripts choose images, and make copies of them."""

import argparse
from pathlib import Path
from typing import Any

from .errors import DataError
from .formats.discovery import open_samples
from .loading.crops import PRESETS
from .samples import Samples
from .splits import DATASETS, balanced_subset, load_splits

_SPLITS = {"test": "test", "subset": "test_subset", "validation": "validation"}


def add_image_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `choose_images` reads, apart from `data`."""
    add = parser.add_argument_group("images (by default, the val or test part of the data)")
    add.add_argument("--dataset", choices=DATASETS, help="split the data as the R-Blur paper does")
    add.add_argument(
        "--split", choices=_SPLITS, help="of --dataset; subset is the paper's (test, if any)"
    )
    add.add_argument("--images", type=int, metavar="N", help="at most N, balanced over the classes")


def choose_images(arguments: dict[str, Any]) -> Samples:
    return limit_images(choose_part(arguments), arguments.get("images"))


def choose_part(arguments: dict[str, Any]) -> Samples:
    """The images that `data`, --dataset and --split name, before --images limits them."""
    if "dataset" in arguments:
        splits = load_splits(arguments["dataset"], arguments["data"])
        split = arguments.get("split")
        samples = getattr(splits, _SPLITS[split]) if split else splits.held_out
        if not samples:
            raise DataError(f"{samples.store.path} has no {split or 'held-out'} images.")
    elif "split" in arguments:
        raise ValueError("--split needs --dataset")
    else:
        samples = open_samples(arguments["data"])
    return samples


def limit_images(samples: Samples, count: int | None) -> Samples:
    """At most `count` samples, balanced over the classes."""
    if count is not None and count < 1:
        raise ValueError(f"--images must be at least 1, not {count}")
    return balanced_subset(samples, count) if count and count < len(samples) else samples


def add_copy_arguments(parser: argparse.ArgumentParser, preset: str) -> None:
    """Add the data, the output, and the flags of a crop whose default is `preset`."""
    add = parser.add_argument
    add("data", help="as published, or packed")
    add("output", type=Path, help="a new folder, or one to resume or add to")
    add("--size", type=int, help="the side of the crop (224; 32 for --dataset cifar10)")
    add("--preset", choices=PRESETS, help=f"the resize before it ({preset})")
    add("--seed", type=int, help="(0)")
    add("--workers", type=int, help="processes (one for each core)")
    add_image_arguments(parser)


def copy_options(arguments: dict[str, Any], *more: str) -> dict[str, Any]:
    """The given flags, and those of `more`, as keywords of a function that writes copies."""
    defaults = {"size": 32, "preset": "short-side"} if arguments.get("dataset") == "cifar10" else {}
    names = "output", "size", "preset", "seed", "workers", *more
    return defaults | {name: arguments[name] for name in names if name in arguments}
