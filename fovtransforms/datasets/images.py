"""Decoding of image files, by content rather than by name."""

import io
import re
import warnings

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from ..io.images import FORMATS

_JPEG_START = b"\xff\xd8"
_MOST_PIXELS = 2**26  # Larger JPEGs go to Pillow, which refuses those that would exhaust memory.
# Pillow silences these warnings of libjpeg, and returns grey or shifted blocks.
_DAMAGED = re.compile("premature end of data|bad Huffman|bad arithmetic|instead of RST")
_LEFT_OVER = re.compile("extraneous bytes before marker 0xd[0-79]")


def decode(data: bytes, where: str) -> np.ndarray:
    """An image file as upright uint8 `[H, W, 4]`: RGB, and a fourth byte that means nothing.

    Four bytes a pixel is the layout that torch resizes fastest. `where` names the file in warnings.
    """
    if data.startswith(_JPEG_START):
        pixels = _decode_jpeg(data, where)
        if pixels is not None and is_plain_jpeg(data):
            return pixels
    image = _open(data)
    if not _is_upright(image):
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("its pixels are floating-point numbers of unknown range")
    return np.array(image.convert("RGBA"))


def _decode_jpeg(data: bytes, where: str) -> np.ndarray | None:
    """Decode strictly. None for a file that is merely odd, which Pillow should have."""
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        if height * width > _MOST_PIXELS:
            return None
        return simplejpeg.decode_jpeg(data, "RGBX")
    except (ValueError, KeyError) as error:  # KeyError: a rare chroma subsampling
        # Pillow reports cut files itself, unless some library has told it not to.
        cut = ImageFile.LOAD_TRUNCATED_IMAGES and "end of JPEG file" in str(error)
        if cut or _DAMAGED.search(str(error)):
            raise
        if _LEFT_OVER.search(str(error)):  # Whole images are sometimes padded in this way.
            warnings.warn(f"{where} may be damaged: {error}", stacklevel=2)
        return None


def is_plain_jpeg(data: bytes) -> bool:
    """Whether this is a JPEG for which every decoder gives the pixels that `decode` gives."""
    try:
        colours = simplejpeg.decode_jpeg_header(data)[2]
    except (ValueError, KeyError):
        return False
    return colours in ("YCbCr", "Gray") and (b"Exif\0" not in data or _is_upright(_open(data)))


def _open(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError("it is not an image in a supported format") from None


def _is_upright(image: Image.Image) -> bool:
    if "exif" not in image.info:
        return True
    # A photograph's broken notes say nothing about its pixels.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return image.getexif().get(ExifTags.Base.Orientation) not in range(2, 9)
        except Exception:
            return True
