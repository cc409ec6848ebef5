"""Which way up an image is stored, as EXIF numbers it: 1 is upright, and 2 to 8 are not."""

import re
import struct

import numpy as np

_TAG = 0x0112
_INTEGERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # by TIFF's number for the type
_IN_XMP = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])""")


def find_orientation(exif: bytes, xmp: bytes) -> int:
    """The orientation in the EXIF data, or else in the XMP data. Either may be empty or broken."""
    if exif and (orientation := _in_exif(exif.removeprefix(b"Exif\0\0"))) in range(1, 9):
        return orientation
    return int(found[1]) if xmp and (found := _IN_XMP.search(xmp)) else 1


def _in_exif(exif: bytes) -> int:
    """Pillow reads every tag, and gives up at a broken one that comes before this."""
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == _TAG and kind in _INTEGERS:
                return struct.unpack_from(order + _INTEGERS[kind], exif, entry + 8)[0]
    except struct.error:
        pass
    return 0


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Contiguous `[H, W, C]` pixels as they are meant to be seen."""
    if orientation == 1:
        return pixels
    # Moving whole pixels is several times faster than moving their channels one by one.
    whole = np.ascontiguousarray(pixels).view(f"V{pixels[0, 0].nbytes}")[..., 0]
    if orientation >= 5:
        whole = whole.T
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return whole[::down, ::across].copy()[..., None].view(pixels.dtype)
