"""The one image reader: from a file's bytes, by content rather than by name, to upright pixels."""

import io
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import PIL.Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from .._utils.extras import require
from . import jpeg, png
from .orientation import find_orientation, turn_upright
from .picture import MAX_PIXELS, Picture, check_size, to_8_bit

# Left to itself, Pillow would hand a PostScript file to an interpreter.
_FORMATS = "PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF"
_HEIF_BRANDS = b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"
_TIFF_STARTS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_SIGNED, _WHITE_IS_ZERO = 2, 0  # in TIFF's tags
_RESCALE = "convert it to 8 or 16 unsigned bits, with the window of values that you want"


def decode(data: bytes, where: str) -> np.ndarray:
    """Decode an image file for a loader, in the layout that is resized fastest.

    Args:
        data: The file's bytes.
        where: Names the file in warnings.

    Returns:
        Upright uint8 `[H, W, 4]`: RGB, and a fourth byte that means nothing.

    Raises:
        ValueError, ImportError: As in `decode_picture`.
    """
    return decode_picture(data, where, rgbx=True).pixels


def pixels_of(image: PIL.Image.Image) -> np.ndarray:
    """An open image as `decode` gives its file."""
    image.load()
    return _by_pillow(image, rgbx=True, header=None).pixels


def decode_picture(
    data: bytes,
    where: str,
    at_least: int | None = None,
    admit: Callable[[int, int], object] | None = None,
    rgbx: bool = False,
) -> Picture:
    """Decode an image file, or the first frame of an animation.

    Args:
        data: The file's bytes.
        where: Names the file in warnings.
        at_least: Lets a JPEG shrink, by up to 8 times, while its sides are at least this long.
        admit: Is told the stored width and height before each try at the pixels. It may wait.
        rgbx: Whether to give the pixels as `decode` does.

    Returns:
        The upright pixels, with the file's format and colour profile.

    Raises:
        ValueError: If the file is not an image, is damaged, is over `MAX_PIXELS`, or holds numbers
            with no agreed black and white.
        ImportError: For HEIC, without the extra `heic`.
    """
    if (header := jpeg.read_header(data)) is not None:
        check_size(header.width, header.height)
        if admit is not None:
            admit(header.width, header.height)
        if picture := _by_libjpeg(data, where, header, at_least, rgbx):
            return picture
    try:
        with warnings.catch_warnings():
            # They are about broken notes, which say nothing of the pixels, and its limit of size.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            return _by_pillow(_load(data, admit), rgbx, header)
    except PIL.Image.DecompressionBombError:
        raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except PIL.UnidentifiedImageError:
        raise ValueError(_why_unidentified(data)) from None
    except (ValueError, ImportError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many types
        raise ValueError(f"the file is damaged: {error}") from error


def _by_libjpeg(
    data: bytes, where: str, header: jpeg.Header, at_least: int | None, rgbx: bool
) -> Picture | None:
    height = width = 0
    if at_least:
        room = min(header.height, header.width) // at_least
        factor = next((factor for factor in (8, 4, 2) if factor <= room), 1)
        height, width = -(-header.height // factor), -(-header.width // factor)
    colours = "RGBX" if rgbx else "GRAY" if header.colours == "Gray" else "RGB"
    pixels = jpeg.decode_strictly(data, where, colours, height, width)
    if pixels is None or header.colours in ("CMYK", "YCCK"):  # Pillow knows Adobe's inverted inks.
        return None
    return Picture(turn_upright(pixels, header.orientation), "JPEG", header.profile)


def _load(data: bytes, admit: Callable[[int, int], object] | None) -> PIL.Image.Image:
    if not data.startswith(png.START):
        return _open_and_load(data, admit)
    sound = png.sound_chunks(data)
    with suppress(ValueError, OSError, SyntaxError):
        return _open_and_load(sound, admit)
    return _open_and_load(png.sound_chunks(data, notes=False), admit)


def _open_and_load(data: bytes, admit: Callable[[int, int], object] | None) -> PIL.Image.Image:
    formats: tuple[str, ...] = _FORMATS
    if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS and b"avif" not in data[:64]:
        require("pillow_heif", "heic").register_heif_opener()
        formats = ("HEIF",)
    image = PIL.Image.open(io.BytesIO(data), formats=formats)
    check_size(*image.size)
    if admit is not None:
        admit(*image.size)
    image.load()
    return image


def _why_unidentified(data: bytes) -> str:
    if not data:
        return "not an image: the file is empty"
    if data.startswith(_TIFF_STARTS):
        return (
            "a TIFF that is damaged, or has signed or floating-point colour, 64-bit numbers or "
            f"over four channels; {_RESCALE}"
        )
    if data.startswith((jpeg.START, png.START)) or data[4:8] == b"ftyp":
        return "the file is damaged, or of a kind that cannot be read"
    return "not an image in a known format"


def _by_pillow(image: PIL.Image.Image, rgbx: bool, header: jpeg.Header | None) -> Picture:
    kind = "JPEG" if image.format == "MPO" else str(image.format)
    orientation = header.orientation if header else _orientation(image)
    # A profile of other colours than grey or RGB would not describe the converted pixels.
    profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
    tags = getattr(image, "tag_v2", {})
    if _SIGNED in tags.get(SAMPLEFORMAT, ()) or (image.mode == "I" and kind == "TIFF"):
        raise ValueError(f"its signed or 32-bit pixels have no agreed black and white; {_RESCALE}")
    if image.mode == "F" or image.mode.startswith("I"):
        pixels = _deep_grey(image, tags)
        if rgbx:
            pixels = to_8_bit(pixels).repeat(4, axis=2)
        elif image.has_transparency_data:  # 16-bit PNG may name one level as clear
            opaque = pixels != image.info["transparency"]
            pixels = np.dstack([to_8_bit(pixels), opaque * np.uint8(255)])
    elif rgbx and image.mode == "RGB":  # which Pillow holds in four bytes already
        pixels = np.ndarray(
            (*image.size[::-1], 4), np.uint8, bytearray(image.tobytes("raw", "RGBX"))
        )
    else:
        mode = "RGBA" if rgbx else _plain_mode(image)
        pixels = np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))
    return Picture(turn_upright(pixels, orientation), kind, profile or None)


def _plain_mode(image: PIL.Image.Image) -> str:
    colours = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return colours + "A" if image.has_transparency_data else colours


def _deep_grey(image: PIL.Image.Image, tags: dict) -> np.ndarray:
    pixels = np.array(image)[..., None]
    inverted = tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    if image.mode == "F":
        low, high = pixels.min(), pixels.max()
        if not 0 <= low <= high <= 1:
            raise ValueError(
                f"its floating-point pixels run from {low:g} to {high:g}, but black is 0 and "
                f"white is 1; {_RESCALE}"
            )
        return 1 - pixels if inverted else pixels
    pixels = pixels.astype(np.uint16)
    if tags.get(BITSPERSAMPLE) == (12,):
        pixels = pixels << 4 | pixels >> 8
    return ~pixels if inverted else pixels


def _orientation(image: PIL.Image.Image) -> int:
    if image.format in ("TIFF", "HEIF"):  # whose decoders have turned it
        return 1
    exif = image.info.get("exif", b"")
    if not exif and (text := image.info.get("Raw profile type exif")):  # from ImageMagick
        with suppress(ValueError):
            exif = bytes.fromhex("".join(text.split("\n")[3:]))
    xmp = image.info.get("xmp", b"")
    return find_orientation(exif if isinstance(exif, bytes) else b"", xmp)
