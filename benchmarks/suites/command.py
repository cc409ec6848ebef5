"""The command line on a folder of photographs, beside the plain loops that it replaces."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from timing import Builder, Call, Case, Race

from fovtransforms import cli
from fovtransforms.io.images import SUFFIXES, list_images

from .catalogue import TRANSFORMS, Subject
from .inputs import photographs
from .resampling import glimpse_sides

_COMMANDS = "rblur", "rwarp", "glimpse", "shuffle", "composite"
_AS_WE_WRITE = [
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
]


def _new_folder(parent: Path) -> Path:
    """Everyone writes new files, as a first run does."""
    return Path(tempfile.mkdtemp(dir=parent))


def _mirrored(folder: Path, scratch: Path) -> Iterator[tuple[str, str]]:
    """Each file and its output. Like the commands, a loop finds the files and mirrors the tree."""
    output = str(_new_folder(scratch))
    for inner, _, names in os.walk(folder):
        place = output + inner.removeprefix(str(folder))
        Path(place).mkdir(exist_ok=True)
        for name in names:
            if name.lower().endswith(SUFFIXES):
                yield f"{inner}/{name}", f"{place}/{name}"


def _by_pillow(folder: Path, scratch: Path, change: Callable) -> None:
    for source, target in _mirrored(folder, scratch):
        with Image.open(source) as picture:
            # `convert` would copy even a picture that is RGB already.
            coloured = picture if picture.mode == "RGB" else picture.convert("RGB")
            change(coloured).save(target, quality=95, subsampling=0)


def _by_opencv(folder: Path, scratch: Path, change: Callable) -> None:
    for source, target in _mirrored(folder, scratch):
        cv2.imwrite(target, change(cv2.imread(source)), _AS_WE_WRITE)


def _peers(name: str, folder: Path, output: Path) -> dict[str, Call]:
    @cache
    def subject(height: int, width: int) -> Subject:
        return TRANSFORMS[name](torch.rand(1, 3, height, width))

    def pillow(picture: Image.Image) -> object:
        return (change := subject(picture.height, picture.width).pillow) and change(picture)

    def opencv(array: np.ndarray) -> object:
        sized = subject(*array.shape[:2])
        return (change := sized.opencv_at_centre or sized.opencv) and change(array)

    peers: dict[str, Call] = {}
    if subject(32, 32).pillow:
        peers["Pillow"] = partial(_by_pillow, folder, output, pillow)
    if subject(32, 32).opencv:
        peers["OpenCV"] = partial(_by_opencv, folder, output, opencv)
    return peers


def run_command(*words: object) -> None:
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        if cli.main([str(word) for word in words]):
            raise RuntimeError(errors.getvalue())


def _run_into(scratch: Path, *words: object) -> None:
    run_command(*words, "-o", _new_folder(scratch))


def _folders(options: Namespace) -> Race:
    folder, output = photographs(options, 10 if options.quick else 50), options.scratch / "written"
    (output / "loops").mkdir(parents=True)
    files, cases = list_images(folder), []
    floor = "Pillow's read and write", partial(_by_pillow, folder, output / "loops", lambda p: p)
    for name in (name for name in _COMMANDS if name in options.transform):
        source, flags = folder, []
        if name == "glimpse":
            with Image.open(files[0]) as picture:
                size, window = glimpse_sides(min(picture.size))
            flags = ["--size", str(size), "--window", str(window)]
        elif name == "composite":  # One mask serves all the images, so they must be of one size.
            source, flags = _composite_inputs(files[0], len(files), output)
        ours = partial(_run_into, output, name, source, *flags)
        cases.append(Case(name, ours, len(files), floor, _peers(name, source, output / "loops")))
    detail = "JPEGs of about 500×375, after start-up, in CPU time over all threads."
    return Race("command line", detail, cases, processes=True, steady=True)


def _composite_inputs(file: Path, count: int, scratch: Path) -> tuple[Path, list[str]]:
    (folder := scratch / "alike").mkdir()
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(file.read_bytes())
    with Image.open(file) as picture:
        mask, (width, height) = Image.new("1", picture.size), picture.size
    mask.paste(1, (width // 4, height // 4, width * 3 // 4, height * 3 // 4))
    mask.save(scratch / "mask.png")
    return folder, ["--backgrounds", str(file), "--mask", str(scratch / "mask.png")]


def _one_file(options: Namespace) -> Race:
    def python(*words: object) -> Call:
        return partial(subprocess.run, [sys.executable, *map(str, words)], check=True)

    file, output = list_images(photographs(options, 1))[0], options.scratch / "one.jpg"
    blur = "cv2.imwrite(sys.argv[2], cv2.GaussianBlur(cv2.imread(sys.argv[1]), (101, 101), 25))"
    peers = {"OpenCV": python("-c", f"import cv2, sys; {blur}", file, output)}
    ours = python("-m", "fovtransforms", "rblur", file, "-o", output)
    case = Case("rblur", ours, 1, ("import torchvision", python("-c", "import torchvision")), peers)
    return Race("command line, one file", "A whole process.", [case], processes=True)


def races(options: Namespace) -> list[Builder]:
    return [
        partial(_folders, options),
        *[partial(_one_file, options)] * ("rblur" in options.transform),
    ]
