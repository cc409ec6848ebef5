"""Pairs the command line's inputs with their outputs."""

import unicodedata
from functools import cache
from pathlib import Path
from typing import NamedTuple

import PIL.Image

from ..io.images import SUFFIXES, format_to_write, list_images
from ..io.video_formats import CONTAINER_OF_SUFFIX, is_video

# In an output folder that lies inside an input, so that no later run takes results for inputs.
_MARK = ".fovtransforms-output"


class FilePair(NamedTuple):
    source: Path
    target: Path
    format: str | None = None  # None keeps the source's


def plan(inputs: list[Path], output: Path) -> list[FilePair]:
    """Pair each image or video with its output. A folder's tree is mirrored.

    Raises:
        ValueError: If a folder has no images, or several images would go to one file.
    """
    if _names_a_file(output):
        if len(inputs) > 1 or inputs[0].is_dir():
            raise ValueError(f"the output of several files must be a folder, got {output}")
        if not is_video(output):
            return [FilePair(inputs[0], output, format_to_write(output))]
        if output != _writable(output):
            raise ValueError(f"videos can be written as {' '.join(CONTAINER_OF_SUFFIX)}")
        return [FilePair(inputs[0], output)]
    jobs = []
    for path in inputs:
        if path.is_dir():
            jobs += _mirror(path, output if len(inputs) == 1 else output / path.resolve().name)
        else:
            jobs.append(FilePair(path, _writable(output / path.name)))
    return list(dict.fromkeys(jobs))


def _writable(path: Path) -> Path:
    """A video in a container that cannot be written moves to one that holds any sound."""
    is_stuck = is_video(path) and path.suffix.lower() not in CONTAINER_OF_SUFFIX
    return path.with_suffix(".mkv") if is_stuck else path


def _names_a_file(output: Path) -> bool:
    suffix = output.suffix.lower()
    if not suffix or output.is_dir():
        return False
    return suffix in SUFFIXES or is_video(output) or suffix in PIL.Image.registered_extensions()


def _mirror(folder: Path, output: Path) -> list[FilePair]:
    @cache
    def place_of(inner: Path) -> Path | None:
        """None for a folder of results."""
        if inner == folder:
            return output
        around = place_of(inner.parent)
        return None if around is None or (inner / _MARK).exists() else around / inner.name

    files = list_images(folder)
    jobs = [FilePair(file, place / file.name) for file in files if (place := place_of(file.parent))]
    if not jobs:
        raise ValueError(f"{folder} holds no images")
    return jobs


def mark_if_inside_an_input(inputs: list[Path], output: Path) -> None:
    """Keep later runs from reading an output folder.

    Raises:
        ValueError: If it has images already, which would be inputs and results at once.
    """
    around = set(output.resolve().parents) & {path.resolve() for path in inputs}
    if not around or _names_a_file(output) or (output / _MARK).exists():
        return
    if output.is_dir() and list_images(output):
        raise ValueError(f"{output} holds some of the inputs; name a new folder")
    output.mkdir(parents=True, exist_ok=True)
    (output / _MARK).touch()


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
