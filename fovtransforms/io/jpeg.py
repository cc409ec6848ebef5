"""JPEG files through libjpeg-turbo, which is faster than Pillow and reports damage."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import PIL.ImageFile
import simplejpeg

from .orientation import find_orientation

START = b"\xff\xd8"

_APP1, _APP2, _FILL = 0xE1, 0xE2, 0xFF
_OF_THE_FRAME = range(0xC0, 0xDB)  # the markers that come after all notes
_EXIF, _XMP, _ICC = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"ICC_PROFILE\0"
# Pillow silences these warnings of libjpeg, and returns grey or shifted blocks.
_DAMAGED = re.compile("premature end of data|bad Huffman|bad arithmetic|instead of RST")
_LEFT_OVER = re.compile("extraneous bytes before marker 0xd[0-79]")


class Header(NamedTuple):
    height: int
    width: int
    colours: str  # "YCbCr", "Gray", "RGB", "CMYK" or "YCCK"
    orientation: int
    profile: bytes | None


def read_header(data: bytes) -> Header | None:
    """None unless this is a JPEG whose header libjpeg-turbo takes."""
    if not data.startswith(START):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):  # KeyError: a rare chroma subsampling
        return None
    exif, xmp, profile_parts, at = b"", b"", [], len(START)
    while 0 <= (at := data.find(_FILL, at)) < len(data) - 3 and data[at + 1] not in _OF_THE_FRAME:
        marker = data[at + 1]
        end = at + 1 if marker == _FILL else at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == _APP1 and data.startswith(_EXIF, at + 4):
            exif = exif or data[at + 4 : end]
        elif marker == _APP1 and data.startswith(_XMP, at + 4):
            xmp = data[at + 4 : end]
        elif marker == _APP2 and data.startswith(_ICC, at + 4):
            profile_parts.append(data[at + 4 + len(_ICC) : end])  # its number, the count, the part
        at = end
    profile = b"".join(part[2:] for part in sorted(profile_parts)) if profile_parts else None
    return Header(height, width, colours, find_orientation(exif, xmp), profile)


def is_plain_jpeg(data: bytes) -> bool:
    """Whether this is a JPEG for which every decoder gives the pixels that ours gives."""
    header = read_header(data)
    return header is not None and header.colours in ("YCbCr", "Gray") and header.orientation == 1


def decode_strictly(
    data: bytes, where: str, colours: str, height: int = 0, width: int = 0
) -> np.ndarray | None:
    """The stored pixels in libjpeg-turbo's `colours`, shrunk towards any `height` and `width`.

    None for a file that is merely odd, which Pillow should have. `where` names it in warnings.

    Raises:
        ValueError: If the file is damaged.
    """
    try:
        return simplejpeg.decode_jpeg(data, colours, min_height=height, min_width=width)
    except (ValueError, KeyError) as error:
        # Pillow reports cut files itself, unless some library has told it not to.
        cut = PIL.ImageFile.LOAD_TRUNCATED_IMAGES and "end of JPEG file" in str(error)
        if cut or _DAMAGED.search(str(error)):
            raise ValueError(f"the file is damaged: {error}") from None
        if _LEFT_OVER.search(str(error)):  # Whole images are sometimes padded in this way.
            warnings.warn(f"{where} may be damaged: {error}", stacklevel=2)
        return None
