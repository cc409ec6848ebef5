"""Finds and reads the image files that people have."""

import os
from collections.abc import Callable
from pathlib import Path

import PIL.Image
from torch import Tensor

from ..core.images import count_colours, to_float
from .decoding import decode_picture
from .picture import Picture

#: Each suffix of an image file, with Pillow's name for the format.
FORMAT_OF_SUFFIX = {
    **dict.fromkeys([".jpg", ".jpeg", ".jpe", ".jfif"], "JPEG"),
    **dict.fromkeys([".heic", ".heif", ".hif"], "HEIF"),
    **dict.fromkeys([".tif", ".tiff"], "TIFF"),
    **dict.fromkeys([".ppm", ".pgm", ".pbm", ".pnm"], "PPM"),
    **{".png": "PNG", ".webp": "WEBP", ".avif": "AVIF", ".bmp": "BMP", ".gif": "GIF"},
}
SUFFIXES = tuple(FORMAT_OF_SUFFIX)


def format_to_write(path: Path) -> str:
    """The format that a file's suffix asks for. Raises a ValueError if there is none."""
    if path.suffix.lower() not in FORMAT_OF_SUFFIX:
        raise ValueError(f"cannot write {path.suffix} files; use one of {' '.join(SUFFIXES)}")
    return FORMAT_OF_SUFFIX[path.suffix.lower()]


def is_visible(name: str) -> bool:
    """False for what systems and tools leave beside data: `.DS_Store`, `._*` and the like."""
    return not name.startswith(".") and name not in ("__MACOSX", "lost+found", "@eaDir")


def list_images(folder: Path) -> list[Path]:
    """The visible image files below `folder`, sorted. Links are followed, but not in circles.

    Raises:
        OSError: If a folder cannot be listed.
    """
    return _images_below(folder, frozenset())


def _images_below(folder: Path, ancestors: frozenset[Path]) -> list[Path]:
    if (real := folder.resolve()) in ancestors:
        return []
    found: list[Path] = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not is_visible(entry.name):
            continue
        if entry.is_dir():
            found += _images_below(folder / entry.name, ancestors | {real})
        elif entry.name.lower().endswith(SUFFIXES):
            found.append(folder / entry.name)
    return found


def read_picture(
    path: Path, at_least: int | None = None, admit: Callable[[int, int], object] | None = None
) -> Picture:
    """Read an image file, or the first frame of an animation.

    Args:
        path: The file. Its content decides the format.
        at_least, admit: As in `decode_picture`.

    Returns:
        The upright pixels, with the file's format and colour profile.

    Raises:
        ValueError: With the file's name, if it cannot be read for any reason.
    """
    try:
        return decode_picture(path.read_bytes(), str(path), at_least, admit)
    except (OSError, ValueError, ImportError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def read_image(path: Path) -> PIL.Image.Image:
    """`read_picture`, as a PIL image."""
    pixels = read_picture(Path(path)).pixels
    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def read_foreground(path: Path) -> Tensor:
    """Where a cut-out is opaque, or else where a mask is not black, as booleans `[H, W]`."""
    mask = read_picture(path)
    pixels = to_float(mask.tensor())
    if len(pixels) % 2 == 0 and pixels[-1].min() < 1:
        return pixels[-1] > 0.5
    levels = pixels[: count_colours(pixels)].amax(0)
    lossy = mask.format in ("JPEG", "WEBP", "AVIF", "HEIF")  # which leave ripples around edges
    return levels > (levels.max() / 2 if lossy else 0)
