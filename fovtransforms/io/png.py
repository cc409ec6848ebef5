"""Checks of a PNG file's chunks. Pillow misses damage to pixels, and refuses damage to notes."""

import struct
import zlib

START = b"\x89PNG\r\n\x1a\n"

_OF_PIXELS = b"IHDR", b"PLTE", b"tRNS", b"IDAT"
# Pillow refuses a file if one of these is malformed, or unpacks to over a megabyte.
_OF_NOTES = b"iCCP", b"iTXt", b"zTXt", b"tEXt"
_END = b"\0\0\0\0IEND\xaeB`\x82"


def sound_chunks(data: bytes, notes: bool = True) -> bytes:
    """The file with only its pixels, and its whole EXIF data and `notes`: text and the profile.

    Raises:
        ValueError: If its pixels are cut short or fail their checksum.
    """
    kept, view, at = [memoryview(START)], memoryview(data), len(START)
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"IEND":
            return b"".join([*kept, _END])
        chunk, at = view[at : at + length + 12], at + length + 12
        whole = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big")
        if kind in _OF_PIXELS and not whole and at <= len(data):
            raise ValueError(f"the file is damaged: its {kind.decode()} chunk fails its checksum")
        if whole and (kind in _OF_PIXELS or kind == b"eXIf" or (notes and kind in _OF_NOTES)):
            kept.append(chunk)
    raise ValueError("the file is damaged: it is cut short")
