"""The commands that apply a transform to files."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import ForegroundComposite, GlimpseCrop, PatchShuffle, RBlur, RWarp
from ..io.images import list_images, read_foreground
from ..io.picture import MAX_PIXELS
from ..transforms._grabcut import grabcut
from . import file_plan, file_workers
from .file_jobs import FileJobs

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


class _Composite(ForegroundComposite):
    """With one foreground for every image, or else GrabCut's."""

    def __init__(self, options: Options) -> None:
        super().__init__(options.backgrounds, options.parts)
        self.foreground = read_foreground(options.mask) if options.mask else None

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        masks = grabcut(images) if self.foreground is None else self.foreground
        return super().run(images, {**params, "masks": masks})


def _other_inputs(options: Options) -> list[Path]:
    paths = [path for name in ("backgrounds", "mask") if (path := getattr(options, name, None))]
    return [file for path in paths for file in (list_images(path) if path.is_dir() else [path])]


def _transform_files(options: Options, build: Callable[[Options], Any]) -> int:
    jobs = file_plan.plan(options.inputs, options.output)
    file_plan.refuse_overwrites(jobs, _other_inputs(options))
    do = FileJobs(jobs, build(options), options.seed)
    file_plan.mark_if_inside_an_input(options.inputs, options.output)
    failures = file_workers.run(do, len(jobs), options.workers)
    if failures:
        print(f"fovtransforms: {failures} of {len(jobs)} images failed", file=sys.stderr)
    return 1 if failures else 0


def _parser(name: str, summary: str | None, fixates: bool) -> argparse.ArgumentParser:
    epilog = f"Images may have up to {MAX_PIXELS:,} pixels. Inputs are never overwritten."
    parser = argparse.ArgumentParser(f"fovtransforms {name}", description=summary, epilog=epilog)
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="image files, or folders of them")
    add("-o", "--output", type=Path, required=True, help="a folder, or a file for one image")
    add("--seed", type=_whole, default=0, help="of whatever is random; default: 0")
    cores = torch.get_num_threads()
    add("--workers", type=_count, default=cores, metavar="N", help="default: one for each core")
    if fixates:
        places = "in pixels from the top left, center (the default) or random"
        add("--fixation", type=_fixation, default="center", metavar="X,Y", help=places)
    return parser


def rblur(argv: Sequence[str] | None = None) -> int:
    """Blur and desaturate away from a fixation."""
    parser = _parser("rblur", rblur.__doc__, fixates=True)
    add = parser.add_argument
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
    return _transform_files(parser.parse_args(argv), _rblur)


def rwarp(argv: Sequence[str] | None = None) -> int:
    """Magnify a fixation."""
    parser = _parser("rwarp", rwarp.__doc__, fixates=True)
    parser.add_argument(
        "--sampling", choices=["bilinear", "nearest", "published"], default="bilinear"
    )
    return _transform_files(parser.parse_args(argv), lambda o: RWarp(o.fixation, o.sampling))


def glimpse(argv: Sequence[str] | None = None) -> int:
    """Crop a window around a fixation, and resize it."""
    parser = _parser("glimpse", glimpse.__doc__, fixates=True)
    add = parser.add_argument
    add("--size", type=_pair, default=96, metavar="N|HxW", help="of the result; default: 96")
    add("--window", type=_pair, metavar="N|HxW", help="in the input; default: the size")
    return _transform_files(
        parser.parse_args(argv), lambda o: GlimpseCrop(o.size, o.window, o.fixation)
    )


def shuffle(argv: Sequence[str] | None = None) -> int:
    """Shuffle a grid of patches."""
    parser = _parser("shuffle", shuffle.__doc__, fixates=False)
    parser.add_argument(
        "--grid", type=_pair, default=4, metavar="N|ROWSxCOLUMNS", help="default: 4"
    )
    return _transform_files(parser.parse_args(argv), lambda o: PatchShuffle(o.grid))


def composite(argv: Sequence[str] | None = None) -> int:
    """Scatter the foreground on a background."""
    parser = _parser("composite", composite.__doc__, fixates=False)
    add = parser.add_argument
    add("--backgrounds", type=Path, required=True, help="an image, or a folder of them")
    add("--mask", type=Path, help="black or clear off the foreground; default: GrabCut")
    add("--parts", type=_whole, default=2, metavar="N", help="pieces a side; default: 2")
    return _transform_files(parser.parse_args(argv), _Composite)
