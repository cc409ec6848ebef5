"""The command lines that train FALcon and GFNet."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .._utils.arguments import make_parser, number
from ..datasets import AUGMENTATIONS, DATASETS, PRESETS
from ..training.active.falcon import FalconSettings, train_falcon
from ..training.active.gfnet import STAGES, GFNetSettings, train_gfnet
from ..training.settings import settings_from
from .training_flags import run_job


def falcon_main(description: str | None = None, argv: Sequence[str] | None = None) -> None:
    parser, defaults = make_parser(description), FalconSettings()
    add = _add_common(parser, defaults)
    parser.add_argument("--boxes", type=Path, help="XML or JSON boxes; by default the data's own")
    parser.add_argument(
        "--ventral", default="resnet50.tv_in1k", help="a run folder or a timm name (%(default)s)"
    )
    add("layers", "vgg16, vgg11, or widths and pools such as 16,M,32")
    add("width", "of the dorsal network's heads", type=int)
    add("size", "to which images are squashed", type=int)
    add("cell", "the side of a grid cell, and of an edge's move", type=int)
    add("glimpse_size", "the dorsal network's input", type=int)
    add("steps", "the most glimpses of a cell in evaluation", type=int)
    add("training_steps", "glimpses of an image in training", type=int)
    add("epochs", "", type=int)
    add("optimiser", "", choices=("sgd", "adam"))
    add("lr", "at the start", type=number)
    add("schedule", "how it falls", choices=("tenfold", "cosine"))
    run_job(train_falcon, partial(settings_from, defaults), parser, argv, ["ventral", "boxes"])


def gfnet_main(description: str | None = None, argv: Sequence[str] | None = None) -> None:
    parser, defaults = make_parser(description), GFNetSettings()
    add = _add_common(parser, defaults)
    add("encoder", "a convolutional timm model, or widths and pools such as 16,M,32")
    add("patch_size", "", type=int)
    add("steps", "the glance and the patches", type=int)
    add("width", "of the recurrent states", type=int)
    add("size", "the side of the crop", type=int)
    add("preset", "how images are resized before the crop", choices=PRESETS)
    add("augmentation", "", choices=AUGMENTATIONS)
    add("epochs", "0 skips a stage", type=int, nargs=4, metavar=tuple(map(str.upper, STAGES)))
    for rate in ("encoder_lr", "classifier_lr", "policy_lr", "fine_tuning_lr"):
        add(rate, "", type=number)
    parser.add_argument(
        "--encoder-from", type=Path, help="a GFNet's run, whose global encoder both start from"
    )
    run_job(train_gfnet, partial(settings_from, defaults), parser, argv, ["encoder_from"])


def _add_common(parser: argparse.ArgumentParser, defaults: Any) -> Callable[..., None]:
    """Add the flags of both, and return a function that adds a setting's, with its default."""
    parser.add_argument("--data", required=True, help="as published, packed or streamed")
    parser.add_argument("--output", required=True, type=Path, help="the run folder")
    group = parser.add_argument_group("settings (by default, the authors')")
    values = vars(defaults.model) | vars(defaults)

    def add(name: str, meaning: str, **details: Any) -> None:
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, help=f"{meaning} ({values[name]})", **details)

    add("dataset", "whose splits to use", choices=DATASETS)
    add("batch_size", "over all ranks", type=int)
    add("weight_decay", "", type=number)
    add("pretrained", "start from timm's weights", action=argparse.BooleanOptionalAction)
    add("seed", "", type=int)
    return add
