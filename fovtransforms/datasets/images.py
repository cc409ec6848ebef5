"""Decoding of image files, by content rather than by name."""

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# HEIC is listed so that such a file is reported as unreadable rather than passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
# Left to itself, Pillow would hand a PostScript file to an interpreter.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
DECODE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def decode(data: bytes) -> np.ndarray:
    """An image file as upright uint8 RGB `[H, W, 3]`; raises one of `DECODE_ERRORS`."""
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except (UnidentifiedImageError, KeyError):  # KeyError: this Pillow predates AVIF
        raise ValueError("it is not an image in a supported format") from None
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
