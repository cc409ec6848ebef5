"""The one image writer."""

import io
import struct
from pathlib import Path

import numpy as np
import PIL.Image
import simplejpeg

from .._utils.atomic_files import replacing
from .._utils.extras import require
from .picture import Picture, to_8_bit, to_16_bit

_QUALITY = 95  # High, so that the encoder's artefacts do not pass for the transform's.
_OPTIONS: dict[str, dict[str, int]] = {
    "JPEG": {"quality": _QUALITY, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True, "quality": 20},  # that is effort, not quality,
    "AVIF": {"quality": _QUALITY},
    "HEIF": {"quality": _QUALITY, "chroma": 444},
    "PNG": {"compress_level": 1},
}


def write_picture(path: Path, picture: Picture) -> None:
    """Write a picture to a file.

    Args:
        path: It is replaced only by a file that is whole. Its folder must exist.
        picture: Its `format` decides the file's, whatever the suffix of `path`.

    Raises:
        ValueError: If the format cannot hold the picture's transparency.
        OSError: If the file cannot be written, as on a full disk.
    """
    # Given a file, Pillow's encoders take a short write for success.
    write_encoded(path, encode(picture))


def write_encoded(path: Path, data: bytes) -> None:
    """The second half of `write_picture`, for what `encode` returned."""
    # Waiting for the disk can outlast all else, so it is done only where a file could be lost.
    with replacing(path, sync=path.exists()) as partial:
        partial.write_bytes(data)


def encode(picture: Picture) -> bytes:
    """The bytes of a file in the picture's format, at the greatest depth that it holds.

    Raises:
        ValueError: If the format cannot hold the picture's transparency.
        ImportError: For HEIC, without the extra `heic`.
    """
    pixels, kind, profile = picture
    if kind != "TIFF" and pixels.dtype != np.uint8:
        pixels = to_16_bit(pixels) if kind in ("PNG", "PPM") else to_8_bit(pixels)
    has_alpha = pixels.shape[2] % 2 == 0
    if has_alpha and kind in ("JPEG", "PPM"):
        if pixels[..., -1].min() < 255:
            raise ValueError(f"{kind} cannot hold the image's transparency; write a PNG instead")
        pixels, has_alpha = pixels[..., :-1], False
    is_grey = pixels.shape[2] < 3
    if kind == "JPEG" and profile is None:
        colours, sampling = ("GRAY", "Gray") if is_grey else ("RGB", "444")
        pixels = np.ascontiguousarray(pixels)
        return simplejpeg.encode_jpeg(pixels, _QUALITY, colours, sampling, fastdct=False)
    image = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if has_alpha and kind == "BMP":
        return _bmp_with_alpha(image.convert("RGBA"))
    if has_alpha and kind == "GIF":
        image = _with_clear_colour(image)
    elif kind == "HEIF":
        require("pillow_heif", "heic").register_heif_opener()
    if is_grey and kind == "WEBP":  # It stores RGB, which a grey profile does not describe.
        profile = None
    image.save(stream := io.BytesIO(), kind, icc_profile=profile, **_OPTIONS.get(kind, {}))
    return stream.getvalue()


def _bmp_with_alpha(image: PIL.Image.Image) -> bytes:
    """Pillow writes an older header, under which readers ignore the fourth byte."""
    rows = image.tobytes("raw", "BGRA", 0, -1)
    masks, bit_fields = (0xFF0000, 0xFF00, 0xFF, 0xFF000000), 3
    header = struct.pack(
        "<IiiHHII16x4I4s48x", 108, *image.size, 1, 32, bit_fields, len(rows), *masks, b"BGRs"
    )
    start = 14 + len(header)
    return struct.pack("<2sI4xI", b"BM", start + len(rows), start) + header + rows


def _with_clear_colour(image: PIL.Image.Image) -> PIL.Image.Image:
    """A palette image, clear wherever alpha is under a half: GIF knows nothing between."""
    indexed = image.convert("RGB").quantize(255)
    indexed.paste(255, mask=image.getchannel("A").point(lambda alpha: 255 if alpha < 128 else 0))
    indexed.info["transparency"] = 255
    return indexed
