"""The flags that `fovtransforms train` and the training recipes share."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from .._utils.arguments import given_arguments, number, plain_errors
from .._utils.user_modules import add_import_flag, user_object
from ..training.engine import PRECISIONS, Options
from ..training.settings import MODELS, method_names

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def add_model_arguments(
    parser: argparse.ArgumentParser, required: bool = True, **fixed: str
) -> None:
    """Add the flags that pick and change a model, less the `dataset` or `method` in `fixed`."""
    parser.set_defaults(**fixed)
    add = parser.add_argument_group("model").add_argument
    if "dataset" not in fixed:
        add("--dataset", required=required, choices=MODELS, help="whose splits and noise to use")
    if "method" not in fixed:
        add(
            "--method",
            required=required,
            help=f"{', '.join(method_names())}, or your own front end",
        )
    add(
        "--backbone",
        help="a timm name, wideresnet, xresnet, mixer, vit, FAMILY-DEPTH-WIDTH or your own",
    )
    add("--size", type=int, help="the side of the crop, in pixels")
    add("--noise-std", type=number, help="of the noise added to [0, 1] pixels")
    add("--beta", type=number, help="R-Blur's strength of blur")
    add("--desaturate", action=argparse.BooleanOptionalAction, help="R-Blur's loss of colour")
    add("--blur-sigma", type=number, help="of the uniform blur, in pixels")
    for part in ("front-end", "backbone"):
        add(
            f"--{part}-options",
            nargs="+",
            action=_Keywords,
            metavar="NAME=VALUE",
            help="for its builder",
        )


class _Keywords(argparse.Action):
    """Gathers NAME=VALUE words into a dict. A value that is not JSON is text."""

    def __call__(self, parser: Any, namespace: Any, words: Any, flag: str | None = None) -> None:
        keywords = getattr(namespace, self.dest) or {}
        for word in words:
            name, equals, value = word.partition("=")
            if not equals:
                raise argparse.ArgumentError(self, f"expected NAME=VALUE, got {word!r}")
            try:
                keywords[name] = json.loads(_PYTHON_WORDS.get(value, value))
            except ValueError:
                keywords[name] = value
        setattr(namespace, self.dest, keywords)


def _function(name: str) -> Callable:
    try:
        return user_object(name)
    except ImportError as error:
        raise argparse.ArgumentTypeError(f"{name} is not on Python's path: {error}") from None


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each field of `Options`, and --device and --workers."""
    add_import_flag(parser)
    add = parser.add_argument_group("job (these may change when it resumes)").add_argument
    add("--device", default="auto", help="auto, cpu, cuda, cuda:1 or another of torch's")
    add("--workers", type=int, help="decoding processes for each rank (its share of the cores)")
    add("--precision", choices=("auto", *PRECISIONS), help="auto: 16 bits on a GPU, 32 on a CPU")
    add("--compile", action="store_true", default=None, help="run the model through torch.compile")
    add("--accumulate", type=int, metavar="N", help="cut each batch into N pieces, to save memory")
    add("--checkpoint-minutes", type=number, help="between checkpoints within an epoch (5)")
    add("--log-every", type=int, metavar="STEPS", help="(50 on a GPU, 1 on a CPU)")
    add("--no-tensorboard", dest="tensorboard", action="store_false", default=None)
    add(
        "--callback",
        type=_function,
        metavar="MODULE:FUNCTION",
        help="is given each line of the log",
    )
    add(
        "--find-unused-parameters",
        action="store_true",
        default=None,
        help="for several ranks, if the loss skips some weights",
    )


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
