"""The one reader and writer, on files as they are really found."""

import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageFile, ImageOps, PngImagePlugin

from fovtransforms import demo
from fovtransforms.io.decoding import decode, decode_picture
from fovtransforms.io.encoding import encode
from fovtransforms.io.images import list_images, read_picture
from fovtransforms.io.jpeg import is_plain_jpeg
from fovtransforms.io.picture import Picture

pillow_heif.register_heif_opener()
PHOTO = demo.photograph().resize((48, 32))
RAMP = np.linspace(0, 1, 32 * 48).reshape(32, 48)


def saved(image, format, **options):
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def tiff(pixels, **options):
    tifffile.imwrite(stream := io.BytesIO(), pixels, **options)
    return stream.getvalue()


def read(data):
    """The command's pixels, once the loader's are seen to be the same."""
    pixels = decode_picture(data, "file").pixels
    if pixels.dtype == np.uint8:
        colours = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
        assert (decode(data, "file")[..., :3] == colours).all()
    return pixels


def error(pixels, expected):
    expected = np.atleast_3d(np.asarray(expected, float))
    assert pixels.shape == expected.shape
    return np.abs(pixels - expected).mean()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def exif_with(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_orientation_is_obeyed(format, mode, orientation):
    image, exif = PHOTO.convert(mode), exif_with(orientation).tobytes()
    options = {} if format == "TIFF" else {"quality": 100}
    data = saved(image.copy(), format, exif=exif, **options)  # which may cache its lack of EXIF
    image.info["exif"] = exif
    assert error(read(data)[..., :1], ImageOps.exif_transpose(image).getchannel(0)) < 6
    assert is_plain_jpeg(data) == (format == "JPEG" and orientation == 1)


def test_orientation_is_found_wherever_it_is_stored():
    xmp, exif = b"<x tiff:Orientation='6'/>", exif_with(6).tobytes()
    as_xmp, as_text = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    as_xmp.add_itxt("XML:com.adobe.xmp", "<tiff:Orientation>6</tiff:Orientation>")
    as_text.add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}\n", zip=True)
    plain = saved(PHOTO, "PNG")
    entries = [(271, 2, 99, b"\xff" * 4), (274, 4, 1, b"\6"), (282, 2, 3, b"72")]  # two are broken
    odd = b"Exif\0\0II*\0\x08\0\0\0\3\0" + b"".join(struct.pack("<HHI4s", *e) for e in entries)
    for data in (
        saved(PHOTO, "JPEG", xmp=xmp, quality=100),
        saved(PHOTO, "JPEG", exif=odd, quality=100),
        saved(PHOTO.convert("CMYK"), "JPEG", exif=odd, quality=100),
        saved(PHOTO, "WEBP", xmp=xmp, lossless=True),
        saved(PHOTO, "PNG", exif=odd),
        saved(PHOTO, "PNG", pnginfo=as_xmp),
        saved(PHOTO, "PNG", pnginfo=as_text),
        plain[:-12] + chunk(b"eXIf", exif[6:]) + plain[-12:],
        saved(PHOTO, "TIFF", tiffinfo={274: 6}, compression="tiff_lzw"),
    ):
        assert error(read(data), np.rot90(PHOTO, -1)) < 6


def test_broken_notes_do_not_refuse_sound_pixels():
    plain = saved(PHOTO, "PNG")
    for note in (
        chunk(b"tEXt", b"Comment\0hello")[:-1] + b"?",
        chunk(b"zTXt", b"History\0\0" + zlib.compress(bytes(3_000_000))),
        chunk(b"iCCP", b"profile\0\7nonsense"),
        chunk(b"pHYs", b"\1"),
        chunk(b"eXIf", b"II*\0\xff\xff\xff\xff"),
    ):
        assert error(read(plain[:33] + note + plain[33:]), PHOTO) == 0
    # A pointer to camera settings that lie past the end of the file
    scan = tiff(np.asarray(PHOTO), extratags=[(65000, "I", 1, 2**30, True)])
    assert error(read(scan.replace(b"\xe8\xfd\4\0", b"\x69\x87\4\0")), PHOTO) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "HEIF"])
def test_a_cut_file_is_refused(format):
    data = saved(PHOTO, format)
    with pytest.raises(ValueError, match=r"damaged|end of file"):
        read(data[: len(data) * 2 // 3])


@pytest.mark.parametrize("lenient_pillow", [False, True])
def test_damage_inside_a_file_is_named(monkeypatch, lenient_pillow):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_pillow)
    jpeg, png = saved(PHOTO, "JPEG", quality=100), saved(PHOTO, "PNG", compress_level=0)
    for data in (jpeg[:900] + jpeg[-100:], png[:900] + b"?" + png[901:], png[:900]):
        with pytest.raises(ValueError, match="damaged"):
            read(data)


def test_deep_grey_keeps_its_levels():
    levels = (RAMP * 65535).round().astype(np.uint16)
    for data, white in (
        (saved(Image.fromarray(levels), "PNG"), 65535),
        (tiff(levels, byteorder=">"), 65535),
        (tiff(~levels, photometric="miniswhite"), 65535),
        (b"P5 48 32 1023 " + (RAMP * 1023).round().astype(">u2").tobytes(), 65535),
        (tiff(RAMP.astype(np.float32)), 1),
    ):
        assert error(read(data) / white, RAMP) < 1e-3
        assert error(decode(data, "file")[..., :1], RAMP * 255) < 0.5


def test_twelve_bits_reach_white():
    short = tiff(np.frombuffer(b"\x00\x0f\xff", np.uint8)[None])  # two pixels: 0 and 4095
    with tifffile.TiffFile(stream := io.BytesIO(short)) as file:
        file.pages[0].tags["BitsPerSample"].overwrite(12)
        file.pages[0].tags["ImageWidth"].overwrite(2)
    assert read(stream.getvalue()).ravel().tolist() == [0, 65535]


@pytest.mark.parametrize(
    "pixels",
    [
        (RAMP * 200 - 100).astype(np.int8),
        (RAMP * 2000 - 1000).astype(np.int16),
        (RAMP * 1e6).astype(np.int32),
        (RAMP * 4e9).astype(np.uint32),
        (RAMP * 255).astype(np.float32),
        np.full((4, 4), np.nan, np.float32),
        RAMP,
        np.dstack([RAMP.astype(np.float32)] * 3),
    ],
)
def test_numbers_with_no_agreed_white_are_refused(pixels):
    data = tiff(pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack")
    for reader in (decode, decode_picture):
        with pytest.raises(ValueError, match="convert it to 8 or 16 unsigned bits"):
            reader(data, "file")


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "HEIF"])
def test_pillow_reads_what_we_write_with_its_alpha(format, channels):
    image = PHOTO.convert("L" if channels < 3 else "RGB")
    if channels % 2 == 0:
        image.putalpha(Image.fromarray(RAMP > 0.5 if format == "GIF" else np.uint8(RAMP * 255)))
    data = encode(Picture(np.atleast_3d(image), format))
    written = np.asarray(Image.open(io.BytesIO(data)).convert("RGBA"), float)
    difference = np.abs(written - np.asarray(image.convert("RGBA")))
    loss = 4 if format in ("GIF", "AVIF", "HEIF") else 0
    assert difference[..., 3].mean() <= loss / 4
    assert difference[written[..., 3] > 0].mean() <= loss


@pytest.mark.parametrize("format", ["JPEG", "PPM"])
def test_transparency_is_never_dropped(format):
    pixels = np.array(PHOTO.convert("RGBA"))
    assert error(read(encode(Picture(pixels, format))), PHOTO) < 4
    pixels[0, 0, 3] = 0
    with pytest.raises(ValueError, match="transparency"):
        encode(Picture(pixels, format))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF"])
@pytest.mark.parametrize("pixels", [RAMP.astype(np.float32), (RAMP * 65535).astype(np.uint16)])
def test_deep_grey_is_written_as_deep_as_the_format_goes(format, pixels):
    written = read(encode(Picture(pixels[..., None], format)))[..., :1]
    white = {"uint8": 255, "uint16": 65535, "float32": 1}[written.dtype.name]
    assert error(written / white, RAMP) < (1e-4 if format in ("PNG", "TIFF", "PPM") else 4e-3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_the_colour_profile_is_kept(format):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + bytes(70_000)
    picture = decode_picture(saved(PHOTO, format, icc_profile=profile), "file")
    assert Image.open(io.BytesIO(encode(picture))).info["icc_profile"] == profile


def test_heic_without_its_extra_is_named(tmp_path, monkeypatch):
    for name in ("a.heic", "b.heif", "c.HIF", "d.jpg"):
        (tmp_path / name).write_bytes(saved(PHOTO, "HEIF"))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    files = list_images(tmp_path)
    assert len(files) == 4
    for file in files:
        with pytest.raises(ValueError, match=rf"{file.name}: .*\[heic\]"):
            read_picture(file)


def test_a_large_jpeg_shrinks_as_it_is_decoded():
    data = saved(PHOTO.resize((701, 530)), "JPEG")
    (shrunk := Image.open(io.BytesIO(data))).draft(None, (100, 100))
    assert error(decode_picture(data, "file", at_least=100).pixels, shrunk) == 0
