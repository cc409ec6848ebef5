"""Files as they are really found, and files that are damaged."""

import io
import re
import shutil
import tarfile

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageFile

from fovtransforms.datasets import DataError, open_samples

FORMATS = ["folder", "webdataset", "ffcv"]
GRADIENT = Image.linear_gradient("L").resize((32, 32))
COLOURED = Image.merge("RGB", [GRADIENT, GRADIENT.rotate(90), GRADIENT.rotate(180)])


def noisy_jpeg():
    stream = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(stream, "jpeg")
    return stream.getvalue()


@pytest.mark.parametrize("format", FORMATS)
def test_odd_images_and_clutter_do_no_harm(tmp_path, pack_as, read_all, format):
    folder = tmp_path / "data" / "ünï cödé"
    for clutter in (".ipynb_checkpoints", "../.ipynb_checkpoints", "../__MACOSX"):
        (folder / clutter).mkdir(parents=True)
    for name in (".DS_Store", "../.DS_Store", "._0.JPEG", "Thumbs.db", "../__MACOSX/0.jpg"):
        (folder / name).write_bytes(b"\0\5\26\7")
    COLOURED.save(folder / ".ipynb_checkpoints/0-checkpoint.png")
    COLOURED.save(folder / "../.ipynb_checkpoints/0-checkpoint.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    COLOURED.convert("CMYK").save(folder / "0.JPEG", quality=100)
    COLOURED.save(folder / "1.JPEG", "png")
    COLOURED.rotate(90).save(folder / "2.jpg", exif=exif, quality=100, subsampling=0)
    COLOURED.save(folder / "3.jpg", exif=b"Exif\0\0broken", quality=100, subsampling=0)
    COLOURED.convert("RGBA").save(folder / "4.a.b.png")
    GRADIENT.save(folder / "5.JPEG", quality=100, progressive=True)
    GRADIENT.convert("P").save(folder / "6.gif")
    Image.fromarray(np.asarray(GRADIENT).astype(np.uint16) * 257).save(folder / "7.png")

    data = pack_as(format, tmp_path / "data", tmp_path / "out")
    images, _ = read_all(data, size=32)
    expected = np.stack([COLOURED] * 5 + [GRADIENT.convert("RGB")] * 3).transpose(0, 3, 1, 2)
    torch.testing.assert_close(images, torch.from_numpy(expected), rtol=0, atol=4)
    assert open_samples(data).classes == ["ünï cödé"]


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (300, 2)])
def test_tiny_images(tmp_path, read_all, size):
    (tmp_path / "a").mkdir()
    Image.new("RGB", size, (10, 20, 30)).save(tmp_path / "a/0.png")
    [[image], _] = read_all(tmp_path)
    assert image.flatten(1).unique(dim=1).tolist() == [[10], [20], [30]]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"<html>Not found</html>",
        b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n",
        noisy_jpeg()[:300],
        noisy_jpeg()[:1500],
        noisy_jpeg()[:1200] + noisy_jpeg()[1800:],
    ],
    ids=["empty", "html", "postscript", "cut header", "cut", "hole"],
)
@pytest.mark.parametrize("lenient_pillow", [False, True])
def test_corrupt_image_is_named(
    tmp_path, write_classes, read_all, monkeypatch, data, lenient_pillow
):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_pillow)
    write_classes(tmp_path, {"a": 3})
    (tmp_path / "a/001.jpg").write_bytes(data)
    with pytest.raises(DataError, match=r"^Cannot read .*a/001\.jpg"):
        read_all(tmp_path, workers=int(lenient_pillow))


def test_jpeg_with_left_over_data_is_read_and_named(tmp_path, read_all):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/0.jpg").write_bytes(noisy_jpeg())
    (tmp_path / "a/1.jpg").write_bytes(noisy_jpeg()[:-2] + bytes(100) + b"\xff\xd9")
    with pytest.warns(UserWarning, match=r"a/1\.jpg may be damaged"):
        images, _ = read_all(tmp_path)
    assert torch.equal(images[0], images[1])


def test_broken_link_and_classless_image_are_named(tmp_path, write_classes, read_all):
    write_classes(tmp_path, {"a": 1})
    (tmp_path / "a/link.jpg").symlink_to("gone.jpg")
    with pytest.raises(DataError, match=r"link\.jpg"):
        read_all(tmp_path)
    COLOURED.save(tmp_path / "loose.png")
    with pytest.raises(DataError, match=r"loose\.png has no class"):
        read_all(tmp_path)


@pytest.fixture
def shards(animals, tmp_path, pack_as):
    return pack_as("webdataset", animals, tmp_path / "shards", shard_size=20)


@pytest.mark.parametrize("where", ["start", "between", "in header", "in data", "zeroed"])
def test_cut_shard_is_named(shards, read_all, where):
    shard = shards / "shard-000001.tar"
    with tarfile.open(shard) as tar:
        between = tar.getmembers()[9].offset
    data = shard.read_bytes()
    end = {"start": 0, "in header": between + 100, "in data": between + 513}.get(where, between)
    shard.write_bytes(data[:end].ljust(len(data) if where == "zeroed" else 0, b"\0"))
    with pytest.raises(DataError, match=re.escape(str(shard))):
        read_all(shards)


def test_missing_extra_and_unreadable_parts_of_a_pack_are_named(shards):
    (shards / "shard-000001.tar").rename(shards / "shard-000002.tar")
    with pytest.raises(DataError, match=r"shard-000001\.tar is missing"):
        open_samples(shards)
    shutil.copy(shards / "shard-000002.tar", shards / "shard-000001.tar")
    with pytest.raises(DataError, match=r"shard-000002\.tar is not part"):
        open_samples(shards)
    np.savez(shards / "index.npz", about=np.array([print], dtype=object))
    with pytest.raises(DataError, match=r"index\.npz.*allow_pickle"):
        open_samples(shards)


@pytest.mark.parametrize("format", FORMATS[1:])
def test_one_flipped_bit_is_named(animals, tmp_path, pack_as, read_all, format):
    packed = pack_as(format, animals, tmp_path / "out")
    file = packed if packed.is_file() else packed / "shard-000000.tar"
    data, image = bytearray(file.read_bytes()), (animals / "dog/002.jpg").read_bytes()
    data[data.index(image) + len(image) - 20] ^= 1
    file.write_bytes(data)
    with pytest.raises(DataError, match=f"sample 15 in {re.escape(str(file))}.*checksum"):
        read_all(packed)


@pytest.mark.parametrize("end", [0, 10, 4500, 2**23 + 1000, -30, -24])
def test_cut_ffcv_file_is_named(animals, tmp_path, pack_as, end):
    file = pack_as("ffcv", animals, tmp_path / "out.ffcv")
    file.write_bytes(file.read_bytes()[:end])
    with pytest.raises(DataError, match=r"out\.ffcv"):
        open_samples(file)
