"""The flags that `datasets/corrupt.py` and `datasets/distort.py` share."""

import argparse
from pathlib import Path
from typing import Any

from ..datasets import PRESETS
from .command import add_image_arguments


def add_copy_arguments(parser: argparse.ArgumentParser, preset: str) -> None:
    """Add the data, the output, and the flags of a crop whose default is `preset`."""
    add = parser.add_argument
    add("data", type=Path, help="as published, or packed")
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
