"""The `fovtransforms` command."""

import argparse
import atexit
import gc
import importlib.metadata
import os
import platform
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import ForegroundComposite, GlimpseCrop, PatchShuffle, RBlur, RWarp, __version__, core, demo
from ..io.images import MAX_PIXELS, list_images, read_foreground
from . import file_plan, file_workers

Options = argparse.Namespace


def _fixation(text: str) -> str | tuple[float, float]:
    if text in ("center", "random"):
        return text
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected X,Y, center or random, got {text!r}") from None
    return x, y


def _whole(text: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,18}", text):
        raise argparse.ArgumentTypeError(
            f"expected a whole number of up to 18 digits, got {text!r}"
        )
    return int(text)


def _count(text: str) -> int:
    if (count := _whole(text)) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text!r}")
    return count


def _pair(text: str) -> int | list[int]:
    numbers = [_whole(number) for number in text.lower().split("x")]
    return numbers[0] if len(numbers) == 1 else numbers


def _rblur(options: Options) -> RBlur:
    return RBlur(
        options.fixation,
        options.viewing_distance,
        options.noise_std,
        visual_field=options.visual_field,
        beta=options.beta,
        quantize=not options.smooth,
        desaturate=not options.keep_colour,
    )


def _composite(options: Options) -> Callable[[Any], Any]:
    transform = ForegroundComposite(options.backgrounds, options.parts)
    if options.mask is None:
        return transform
    foreground = read_foreground(options.mask)
    return lambda image: transform.at(image, foreground)


def _other_inputs(options: Options) -> list[Path]:
    paths = [path for name in ("backgrounds", "mask") if (path := getattr(options, name, None))]
    return [file for path in paths for file in (list_images(path) if path.is_dir() else [path])]


def _transform_files(options: Options) -> int:
    jobs = file_plan.plan(options.inputs, options.output)
    file_plan.refuse_overwrites(jobs, _other_inputs(options))
    failures = file_workers.run(jobs, options.build(options), options.seed, options.workers)
    if failures:
        print(f"fovtransforms: {failures} of {len(jobs)} images failed", file=sys.stderr)
    return 1 if failures else 0


def _info(options: Options) -> int:
    print(f"fovtransforms {__version__}, Python {platform.python_version()}")
    names = "torch", "torchvision", "numpy", "pillow"
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in names))
    print(f"CPU kernels: {core.cpu_kernels()[0]}, from {core.CPU_LIBRARY}")
    if core.cuda_problem:
        print(f"CUDA kernels: not loaded: {core.cuda_problem}")
    else:
        print(f"CUDA kernels: loaded, from {core.CUDA_LIBRARY}")
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    print(f"GPUs: {', '.join(gpus) or 'none'}")
    return 0


def _demo(options: Options) -> int:
    options.output.parent.mkdir(parents=True, exist_ok=True)
    demo.draw().save(options.output)
    print(f"Wrote {options.output}, using the native {core.cpu_kernels()[0]} kernels")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fovtransforms", description="Foveated vision for PyTorch.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show versions and loaded kernels").set_defaults(run=_info)
    command = commands.add_parser("demo", help="draw every transform of a bundled photograph")
    command.add_argument("-o", "--output", type=Path, default="demo.png", help="default: demo.png")
    command.set_defaults(run=_demo)

    def on_files(name: str, summary: str, build: Callable[[Options], Any], fixates: bool) -> Any:
        epilog = f"Images may have up to {MAX_PIXELS:,} pixels. Inputs are never overwritten."
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
        command.set_defaults(run=_transform_files, build=build)
        add = command.add_argument
        add("inputs", type=Path, nargs="+", metavar="INPUT", help="image files, or folders of them")
        add("-o", "--output", type=Path, required=True, help="a folder, or a file for one image")
        add("--seed", type=_whole, default=0, help="of whatever is random; default: 0")
        cores = len(os.sched_getaffinity(0))
        add("--workers", type=_count, default=cores, metavar="N", help="default: one for each core")
        if fixates:
            places = "in pixels from the top left, center (the default) or random"
            add("--fixation", type=_fixation, default="center", metavar="X,Y", help=places)
        return add

    add = on_files("rblur", "blur and desaturate away from a fixation", _rblur, True)
    add(
        "--viewing-distance",
        type=_whole,
        default=3,
        metavar="N",
        help="more is sharper; default: 3",
    )
    add("--noise-std", type=float, default=0.0, metavar="S", help="white is 1; default: 0")
    add("--visual-field", type=_whole, metavar="PIXELS", help="default: the longer side")
    add("--beta", type=float, default=0.05, help="the blur's strength; default: 0.05")
    add("--smooth", action="store_true", help="without the published rings")
    add("--keep-colour", action="store_true", help="without desaturation")

    add = on_files("rwarp", "magnify a fixation", lambda o: RWarp(o.fixation, o.sampling), True)
    add("--sampling", choices=["bilinear", "nearest", "published"], default="bilinear")

    summary = "crop a window around a fixation, and resize it"
    add = on_files("glimpse", summary, lambda o: GlimpseCrop(o.size, o.window, o.fixation), True)
    add("--size", type=_pair, default=96, metavar="N|HxW", help="of the result; default: 96")
    add("--window", type=_pair, metavar="N|HxW", help="in the input; default: the size")

    add = on_files("shuffle", "shuffle a grid of patches", lambda o: PatchShuffle(o.grid), False)
    add("--grid", type=_pair, default=4, metavar="N|ROWSxCOLUMNS", help="default: 4")

    add = on_files("composite", "scatter the foreground on a background", _composite, False)
    add("--backgrounds", type=Path, required=True, help="an image, or a folder of them")
    add("--mask", type=Path, help="black or clear off the foreground; default: GrabCut")
    add("--parts", type=_whole, default=2, metavar="N", help="pieces a side; default: 2")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, 1 if some images failed, 2 if nothing could be done, or 130 if interrupted."""
    atexit.register(gc.freeze)  # or Python spends half a second on collecting torch as it exits
    options = _parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except (ImportError, OSError, ValueError) as error:
        print(f"fovtransforms: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
