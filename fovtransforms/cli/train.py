"""The command line that the training recipes share."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path

from .._utils.arguments import given_arguments, make_parser, number, plain_errors
from ..datasets import AUGMENTATIONS
from ..training.classifiers import train_classifier
from ..training.engine import PRECISIONS, Options
from ..training.settings import METHODS, MODELS, paper_settings


def add_model_arguments(parser: argparse.ArgumentParser, **fixed: str) -> None:
    """Add the flags that pick and change a model, less the `dataset` or `method` in `fixed`."""
    parser.set_defaults(**fixed)
    for name, choices in (("dataset", MODELS), ("method", METHODS)):
        if name not in fixed:
            parser.add_argument(f"--{name}", required=True, choices=choices)
    add = parser.add_argument_group("model (by default, the paper's)").add_argument
    add("--backbone", help="wideresnet, xresnet, mixer, vit, FAMILY-DEPTH-WIDTH or a timm name")
    add("--size", type=int, help="the side of the crop, in pixels")
    add("--noise-std", type=number, help="of the noise added to [0, 1] pixels")
    add("--beta", type=number, help="R-Blur's strength of blur")
    add("--desaturate", action=argparse.BooleanOptionalAction, help="R-Blur's loss of colour")
    add("--blur-sigma", type=number, help="of the uniform blur, in pixels")


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each field of `Options`, and --device and --workers."""
    add = parser.add_argument_group("job (these may change when it resumes)").add_argument
    add("--device", choices=("auto", "cuda", "cpu"), default="auto")
    add("--workers", type=int, help="decoding processes for each rank (its share of the cores)")
    add("--precision", choices=("auto", *PRECISIONS), help="auto: 16 bits on a GPU, 32 on a CPU")
    add("--compile", action="store_true", default=None, help="run the model through torch.compile")
    add("--accumulate", type=int, metavar="N", help="cut each batch into N pieces, to save memory")
    add("--checkpoint-minutes", type=number, help="between checkpoints within an epoch (5)")
    add("--log-every", type=int, metavar="STEPS", help="(50 on a GPU, 1 on a CPU)")
    add("--no-tensorboard", dest="tensorboard", action="store_false", default=None)


def pop_options(arguments: dict) -> Options:
    """Move the fields of `Options` out of `arguments`."""
    names = [field.name for field in fields(Options) if field.name in arguments]
    return Options(**{name: arguments.pop(name) for name in names})


def run_job(
    train: Callable[..., object],
    make_settings: Callable[..., object],
    parser: argparse.ArgumentParser,
    argv: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
) -> None:
    """Add the job's flags, parse, and call `train`.

    It is given `data`, `output` and `inputs` as they are. The other flags go to `make_settings`.
    """
    add_job_arguments(parser)
    arguments = given_arguments(parser, argv)
    with plain_errors():
        options = pop_options(arguments)
        names = "data", "output", "device", "workers", *inputs
        job = {name: arguments.pop(name, None) for name in names}
        train(settings=make_settings(**arguments), options=options, **job)


def main(description: str | None = None, argv: Sequence[str] | None = None, **fixed: str) -> None:
    """Train the classifier that the command line names. `fixed` presets `dataset` or `method`."""
    parser = make_parser(description)
    parser.add_argument("--data", required=True, type=Path, help="as published, or packed")
    parser.add_argument("--output", required=True, type=Path, help="the run folder")
    add_model_arguments(parser, **fixed)
    add = parser.add_argument_group("training (by default, the paper's)").add_argument
    add("--epochs", type=int)
    add("--batch-size", type=int, help="over all ranks")
    add("--lr", type=number, help="the peak learning rate")
    add("--weight-decay", type=number)
    add("--eps", type=number, help="adversarial training's L∞ bound, such as 0.008 or 2/255")
    add("--augmentation", choices=AUGMENTATIONS)
    add("--pretrained", action="store_true", default=None, help="start from timm's weights")
    add("--seed", type=int)
    run_job(train_classifier, paper_settings, parser, argv)
