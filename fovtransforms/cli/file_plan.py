"""Pairs the command line's images with their outputs, and writes those."""

import secrets
import unicodedata
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

from ..io.images import FORMATS, SUFFIXES, list_images

# High, so that the encoder's artefacts do not pass for the transform's.
_SAVE_OPTIONS: dict[str, dict[str, int]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True, "quality": 20},  # that is effort, not quality,
    "AVIF": {"quality": 95},
    "PNG": {"compress_level": 1},
}


class FilePair(NamedTuple):
    source: Path
    target: Path
    format: str | None = None  # None keeps the source's


def plan(inputs: list[Path], output: Path) -> list[FilePair]:
    """Pair each image with its output. A folder's tree is mirrored.

    Raises:
        ValueError: If a folder has no images, or several images would go to one file.
    """
    kind = PIL.Image.registered_extensions().get(output.suffix.lower())
    if (kind or output.suffix.lower() in SUFFIXES) and not output.is_dir():
        if len(inputs) > 1 or inputs[0].is_dir():
            raise ValueError(f"the output of several images must be a folder, got {output}")
        if kind not in FORMATS:
            raise ValueError(f"cannot write {output.suffix} files")
        jobs = [FilePair(inputs[0], output, kind)]
    else:
        jobs = []
        for path in inputs:
            if not path.is_dir():
                jobs.append(FilePair(path, output / path.name))
                continue
            found = list_images(path)
            if not found:
                raise ValueError(f"{path} holds no images")
            folder = output if len(inputs) == 1 else output / path.resolve().name
            jobs += [FilePair(source, folder / source.relative_to(path)) for source in found]
    return list(dict.fromkeys(jobs))


def _identity(path: Path) -> tuple[int, int] | None:
    """Equal for every name of one file."""
    try:
        status = path.stat()
    except OSError:  # Reading or writing it will fail too, and say why.
        return None
    return status.st_dev, status.st_ino


def refuse_overwrites(jobs: list[FilePair], other_inputs: list[Path]) -> None:
    """Raise a ValueError if an output would replace an input or another output."""
    inputs = {_identity(path) for path in [*(job.source for job in jobs), *other_inputs]} - {None}
    taken: dict[str, Path] = {}
    resolve_folder = cache(Path.resolve)
    for source, target, _ in jobs:
        if _identity(target) in inputs:
            raise ValueError(f"{target} is an input, and would be overwritten")
        real = (
            target.resolve() if target.is_symlink() else resolve_folder(target.parent) / target.name
        )
        # Many file systems ignore case and the composition of accents.
        name = unicodedata.normalize("NFC", str(real)).casefold()
        if taken.setdefault(name, source) != source:
            raise ValueError(f"{taken[name]} and {source} would both be written to {target}")


def save(image: PIL.Image.Image, original: PIL.Image.Image, job: FilePair) -> None:
    """Write the result of a job, with the format and colour profile of the `original`."""
    kind = job.format or ("JPEG" if original.format == "MPO" else str(original.format))
    if image.mode.startswith("I"):
        levels, deep = np.asarray(image).clip(0, 65535), kind in ("PNG", "TIFF", "PPM")
        pixels = levels.astype(np.uint16) if deep else (levels / 257).round().astype(np.uint8)
        image = PIL.Image.fromarray(pixels)
    profile = original.info.get("icc_profile") if original.mode != "CMYK" else None
    job.target.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that an interrupted run leaves no file that looks whole.
    partial = job.target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        image.save(partial, kind, icc_profile=profile, **_SAVE_OPTIONS.get(kind, {}))
        partial.replace(job.target)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
