"""Finds and reads the image files that people have."""

import os
import warnings
from pathlib import Path

import PIL.Image
import PIL.ImageOps

#: Above the largest camera frames, and checked before anything is decoded.
MAX_PIXELS = 120_000_000

SUFFIXES = frozenset(
    [
        ".avif",
        ".bmp",
        ".gif",
        ".jfif",
        ".jpeg",
        ".jpg",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    ]
)
# Without a list Pillow would also open PostScript, which is a program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")


def list_images(folder: Path) -> list[Path]:
    """The image files below `folder`, sorted, without hidden files and folders."""

    def fail(error: OSError) -> None:
        raise error

    found = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
    return sorted(found)


def read_image(path: Path, at_least: int | None = None) -> PIL.Image.Image:
    """Decode a file by its content, upright. A JPEG may shrink towards the side `at_least`.

    Raises:
        ValueError: With the file's name, if it is unreadable, broken or over `MAX_PIXELS`.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)  # ours is below
            with PIL.Image.open(path, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise PIL.Image.DecompressionBombError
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
