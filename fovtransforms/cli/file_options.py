"""The options that the commands on files share."""

import argparse
import re
from pathlib import Path
from typing import get_args

import torch

from ..eyetracking.recording import Origin, TimeUnit, Units
from ..io.picture import MAX_PIXELS
from ..io.video_formats import MAX_FRAME_PIXELS

_CENTIMETRES = {"mm": 0.1, "cm": 1.0, "m": 100.0, "in": 2.54, '"': 2.54}


def whole(text: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,18}", text):
        raise argparse.ArgumentTypeError(
            f"expected a whole number of up to 18 digits, got {text!r}"
        )
    return int(text)


def pair(text: str) -> int | list[int]:
    numbers = [whole(number) for number in text.lower().split("x")]
    return numbers[0] if len(numbers) == 1 else numbers


def length(text: str) -> float:
    """In centimetres."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(\D+)", text.lower())
    if not found or found[2] not in _CENTIMETRES:
        raise argparse.ArgumentTypeError(f"expected a length such as 24in or 57cm, got {text!r}")
    return float(found[1]) * _CENTIMETRES[found[2]]


def _count(text: str) -> int:
    if (count := whole(text)) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text!r}")
    return count


def _numbers(text: str, count: int, expected: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.split(",")))
    except ValueError:
        numbers = ()
    if len(numbers) != count or not all(abs(number) < 1e30 for number in numbers):
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")
    return numbers


def _fixation(text: str) -> str | tuple[float, ...]:
    return text if text in ("center", "random") else _numbers(text, 2, "X,Y, center or random")


def _screen(text: str) -> tuple[int, int]:
    """Screens are known by their width and then height, but sizes are kept the other way."""
    if not (found := re.fullmatch(r"(\d{1,9})[x×](\d{1,9})", text.lower())):
        raise argparse.ArgumentTypeError(f"expected a size such as 1920x1080, got {text!r}")
    return int(found[2]), int(found[1])


def make_parser(name: str, summary: str | None, fixates: bool = True) -> argparse.ArgumentParser:
    frames = f", and frames {MAX_FRAME_PIXELS:,}" if fixates else ""
    epilog = f"Images may have up to {MAX_PIXELS:,} pixels{frames}. Inputs are never overwritten."
    parser = argparse.ArgumentParser(f"fovtransforms {name}", description=summary, epilog=epilog)
    add = parser.add_argument
    inputs = "images, folders of them, or videos" if fixates else "images, or folders of them"
    add("inputs", type=Path, nargs="+", metavar="INPUT", help=inputs)
    add("-o", "--output", type=Path, required=True, help="a folder, or a file for one input")
    add("--seed", type=whole, default=0, help="of whatever is random; default: 0")
    cores = torch.get_num_threads()
    add("--workers", type=_count, default=cores, metavar="N", help="default: one for each core")
    parser.set_defaults(fixations=None, gaze=None, frame_times=None, mark=False)
    if fixates:
        _add_looking(parser)
    return parser


def _add_looking(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where to look")
    add = group.add_mutually_exclusive_group().add_argument
    places = "in pixels from the top left, center (the default) or random"
    add("--fixation", dest="fixations", action="append", type=_fixation, metavar="X,Y", help=places)
    add("--gaze", type=Path, metavar="FILE", help="an eye tracker's recording")
    group.add_argument("--mark", action="store_true", help="draw a ring around the fixation")

    group = parser.add_argument_group("how to read --gaze, where its file leaves doubt")
    add = group.add_argument
    add("--gaze-trial", metavar="NAME", help="which one, if there are several")
    add(
        "--gaze-box",
        type=lambda text: _numbers(text, 4, "LEFT,TOP,RIGHT,BOTTOM"),
        metavar="L,T,R,B",
        help="the image's left, top, right and bottom on the screen",
    )
    add("--gaze-screen", type=_screen, metavar="WxH", help="its pixels, such as 1920x1080")
    add("--gaze-columns", nargs=3, metavar=("TIME", "X", "Y"), help="their names in the header")
    add("--gaze-time-unit", choices=get_args(TimeUnit))
    add("--gaze-units", choices=get_args(Units))
    add("--gaze-origin", choices=get_args(Origin), help="up and down are the ways that y grows")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--gaze-offset",
        type=lambda text: _numbers(text, 1, "seconds")[0],
        metavar="SECONDS",
        help="how far into the video the first sample lies",
    )
    beside = "default: for Pupil Labs, world_timestamps.csv beside the recording"
    add("--frame-times", type=Path, metavar="FILE", help=f"on the tracker's clock; {beside}")
