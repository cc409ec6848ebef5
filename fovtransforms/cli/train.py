"""Train or fine-tune a classifier. The same command resumes a job that was stopped.

fovtransforms train --data photos --backbone resnet18.a1_in1k --pretrained --output run
torchrun --nproc-per-node 4 -m fovtransforms train --data imagenet --dataset imagenet --output run

By default the method is rblur, and the data is any folder of class folders. With --pretrained, the
other defaults suit fine-tuning, and follow the count of images. Without, they are the R-Blur
paper's. settings.json in the run folder has them all.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from .._utils.arguments import given_arguments, make_parser, number, plain_errors
from ..datasets import AUGMENTATIONS
from ..training import fine_tune, paper_settings, train_classifier
from ..training.classifiers import LoaderKind
from ..training.optimisers import Optimiser, Schedule
from .training_flags import add_job_arguments, add_model_arguments, pop_options


def main(argv: Sequence[str] | None = None, description: str | None = None, **fixed: Any) -> None:
    """Run the command. A recipe gives its own `description`, and other defaults for settings.

    `dataset` or `method` then has no flag.
    """
    parser = make_parser(description or __doc__, None if description else "fovtransforms train")
    _add_arguments(parser, fixed)
    arguments = given_arguments(parser, argv)
    with plain_errors():
        job = {name: arguments.pop(name, None) for name in ("data", "output", "device", "workers")}
        job |= {"options": pop_options(arguments), "loader": arguments.pop("loader")}
        pretrained = arguments.pop("pretrained", False)
        if arguments.pop("defaults", "fine-tuning" if pretrained else "paper") == "fine-tuning":
            fine_tune(pretrained=pretrained, **job, **arguments)
        elif isinstance(pretrained, str):
            raise ValueError("--defaults paper can start from timm's weights alone")
        else:
            arguments = {"dataset": "folder", "method": "rblur"} | arguments
            train_classifier(paper_settings(pretrained=pretrained, **arguments), **job)


def _add_arguments(parser: argparse.ArgumentParser, fixed: dict[str, Any]) -> None:
    add = parser.add_argument
    add("--data", required=True, help="class folders, a table, a pack, or the URL of shards")
    add("-o", "--output", required=True, type=Path, help="the run folder")
    add_model_arguments(parser, False, **fixed)

    add = parser.add_argument_group("training").add_argument
    add(
        "--pretrained",
        nargs="?",
        const=True,
        metavar="SOURCE",
        help="start from timm's weights, or from a file of weights or an earlier run",
    )
    add("--defaults", choices=("paper", "fine-tuning"), help="(fine-tuning with --pretrained)")
    add("--epochs", type=int, help="a run that has had fewer goes on")
    add("--batch-size", type=int, help="over all ranks")
    add("--optimiser", "--optimizer", choices=get_args(Optimiser))
    add("--lr", type=number, help="the peak learning rate")
    add("--schedule", choices=get_args(Schedule))
    add("--warm-up", type=number, help="the share of the steps before the peak")
    add("--weight-decay", type=number)
    add("--label-smoothing", type=number, help="such as 0.1")
    add("--mixup", type=number, metavar="ALPHA", help="such as 0.2")
    add("--cutmix", type=number, metavar="ALPHA", help="such as 1")
    add("--ema", type=number, metavar="DECAY", help="validate and save a moving average: 0.999")
    add(
        "--keep-best",
        action=argparse.BooleanOptionalAction,
        help="choose an epoch by validation, as best.pt (from scratch, if there is a test part)",
    )
    add("--eps", type=number, help="adversarial training's L∞ bound, such as 0.008 or 2/255")
    add("--attack-steps", type=int, help="of PGD in adversarial training (1, which is fast FGSM)")
    add("--augmentation", choices=AUGMENTATIONS)
    add("--seed", type=int)
    add_job_arguments(parser)
    parser.add_argument(
        "--loader", choices=get_args(LoaderKind), default="own", help="ffcv: ffcv.Loader itself"
    )
