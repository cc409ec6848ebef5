"""Finds and reads the image files that people have."""

import warnings
from collections.abc import Callable
from pathlib import Path

import PIL.Image
import PIL.ImageOps
from torch import Tensor

from ..core.images import count_colours, to_float
from ..functional._types import unwrap

#: Above the largest camera frames, and checked before anything is decoded.
MAX_PIXELS = 120_000_000

# HEIC is listed so that such a file is reported as unreadable, and not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
# Left to itself, Pillow would hand a PostScript file to an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")


def is_visible(name: str) -> bool:
    """False for what systems and tools leave beside data: `.DS_Store`, `._*` and the like."""
    return not name.startswith(".") and name not in ("__MACOSX", "lost+found", "@eaDir")


def list_images(folder: Path, ancestors: frozenset[Path] = frozenset()) -> list[Path]:
    """The visible image files below `folder`, sorted. Links are followed, but not in circles."""
    found, ancestors = [], ancestors | {folder.resolve()}
    for path in sorted(path for path in folder.iterdir() if is_visible(path.name)):
        if not path.is_dir():
            found += [path] if path.suffix.lower() in SUFFIXES else []
        elif path.resolve() not in ancestors:
            found += list_images(path, ancestors)
    return found


def read_image(
    path: Path, at_least: int | None = None, admit: Callable[[int], object] | None = None
) -> PIL.Image.Image:
    """Decode a file by its content, upright. A JPEG may shrink towards the side `at_least`.

    `admit` is told the number of pixels before they are decoded, and may wait for room.

    Raises:
        ValueError: With the file's name, if it is unreadable, broken or over `MAX_PIXELS`.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)  # ours is below
            with PIL.Image.open(path, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise PIL.Image.DecompressionBombError
                if admit is not None:
                    admit(image.width * image.height)
                if at_least is not None:
                    image.draft(None, (at_least, at_least))
                image.load()
                PIL.ImageOps.exif_transpose(image, in_place=True)
                return image
    except PIL.Image.DecompressionBombError:
        raise ValueError(f"{path}: over the limit of {MAX_PIXELS:,} pixels") from None
    except PIL.UnidentifiedImageError:
        raise ValueError(f"{path}: not an image in a known format") from None
    except Exception as error:  # Pillow's decoders raise many types
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def read_foreground(path: Path) -> Tensor:
    """Where a cut-out is opaque, or else where a mask is not black, as booleans `[H, W]`."""
    mask = read_image(path)
    pixels = to_float(unwrap(mask))
    if len(pixels) % 2 == 0 and pixels[-1].min() < 1:
        return pixels[-1] > 0.5
    levels = pixels[: count_colours(pixels)].amax(0)
    lossy = mask.format in ("JPEG", "WEBP", "AVIF")  # which leave ripples around edges
    return levels > (levels.max() / 2 if lossy else 0)
