"""Knowing an image by what it holds, whatever its name and place."""

import hashlib
from collections.abc import Callable

import numpy as np

_JPEG_START = b"\xff\xd8"
_PIECE = 4096


def content_digest(data: bytes | np.ndarray) -> int:
    """A signed 64-bit hash of a whole file, or of pixels `[H, W, 3 or 4]`."""
    if isinstance(data, np.ndarray):
        data = repr(data.shape[:2]).encode() + data[..., :3].tobytes()
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


def fingerprint(data: bytes | np.ndarray) -> int:
    """As `content_digest`, from less of a JPEG file."""
    if isinstance(data, np.ndarray):
        return content_digest(data)
    return fingerprint_in_pieces(lambda count, offset: data[offset : offset + count], len(data))


def fingerprint_in_pieces(read: Callable[[int, int], bytes], length: int) -> int:
    """The `fingerprint` of a file, of which `read(count, offset)` gives pieces.

    A JPEG's length, start and middle tell it from another. Other formats are read whole: two
    bitmaps of a dot on grey may differ in a few bytes alone. Models store these values, so the
    rule must not change.
    """
    start = read(_PIECE, 0)
    if start.startswith(_JPEG_START) and length > 4 * _PIECE:
        return content_digest(b"%d" % length + start + read(_PIECE, length // 2))
    return content_digest(start + read(max(0, length - _PIECE), _PIECE))
