"""Images are known by their contents, and copies by their originals."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from fovtransforms import PatchShuffle
from fovtransforms.datasets import (
    DataError,
    distort,
    load_splits,
    open_samples,
    splits,
    write_distorted,
)
from fovtransforms.datasets.boxes import read_boxes
from fovtransforms.datasets.derived.corrupted import Generated, open_corrupted
from fovtransforms.datasets.derived.corrupted_copies import write_corrupted

PACKS = pytest.mark.parametrize("format", ["webdataset", "ffcv"])


@PACKS
def test_fingerprints_survive_renaming_and_packing(tmp_path, write_classes, pack_as, format):
    folder = write_classes(tmp_path / "train", {"a": 4}, side=600)
    Image.open(folder / "a/000.jpg").save(folder / "a/004.png")
    before = open_samples(folder)
    assert len(set(before.fingerprints()) | set(before.digests())) == 9  # equal for the PNG
    packed = open_samples(pack_as(format, folder, tmp_path / "packed"))
    assert packed.store.shrunk_to == 256
    assert np.array_equal(packed.fingerprints(), before.fingerprints())
    (folder / "a").rename(folder / "b")
    assert np.array_equal(open_samples(folder).fingerprints(), before.fingerprints())


def test_one_changed_byte_shows(tmp_path, write_classes):
    write_classes(tmp_path, {"a": 1}, side=600)
    Image.new("RGB", (200, 200)).save(tmp_path / "a/1.bmp")
    digests, fingerprints = (before := open_samples(tmp_path)).digests(), before.fingerprints()
    for file in tmp_path.glob("a/*"):
        data = bytearray(file.read_bytes())
        data[len(data) // 3] ^= 1
        file.write_bytes(data)
    assert (open_samples(tmp_path).digests() != digests).all()
    assert open_samples(tmp_path).fingerprints()[1] != fingerprints[1]


def test_a_dead_link_has_a_fingerprint_but_no_digest(tmp_path, write_classes):
    write_classes(tmp_path, {"a": 1})
    (tmp_path / "a/1.jpg").symlink_to("gone")
    assert len(set(open_samples(tmp_path).fingerprints())) == 2
    with pytest.raises(DataError, match=r"a/1\.jpg"):
        open_samples(tmp_path).digests()


def test_a_derived_image_is_known_by_its_original_and_settings(animals):
    clean = open_samples(animals)
    kinds = [distort(clean, PatchShuffle(grid), seed=seed) for grid in (2, 4) for seed in (0, 1)]
    assert len({*np.concatenate([kind.digests() for kind in kinds])}) == 4 * 37
    assert np.array_equal(kinds[0].digests(), distort(clean, PatchShuffle(2)).digests())
    assert np.array_equal(kinds[0].fingerprints(), clean.fingerprints())


@PACKS
def test_held_out_images_are_packed_exactly(tmp_path, write_classes, pack_as, format):
    for part in ("train", "test"):
        write_classes(tmp_path / "data" / part, {"a": 3, "b": 3}, side=260)
    packed = load_splits("folder", pack_as(format, tmp_path / "data", tmp_path / "packed"))
    folder = load_splits("folder", tmp_path / "data")
    for part in ("validation", "test"):
        assert len(exact := getattr(folder, part).digests())
        assert np.array_equal(getattr(packed, part).digests(), exact)
    assert {min(packed.train.store.pixels(id).shape[:2]) for id in packed.train.ids} == {256}
    shutil.copytree(tmp_path / "data/test", undivided := tmp_path / "photos")
    alone = open_samples(pack_as(format, undivided, tmp_path / "alone"))
    assert np.array_equal(alone.digests(), folder.test.digests())


@pytest.mark.parametrize("quota", [2, 4800])
def test_ecoset_10_validates_on_exact_images(tmp_path, write_classes, pack_as, monkeypatch, quota):
    protocol = replace(splits._PROTOCOLS["ecoset10"], train_quota=quota)
    monkeypatch.setitem(splits._PROTOCOLS, "ecoset10", protocol)
    names = [f"{number:04d}_thing" for number in range(12)]
    write_classes(tmp_path / "data/train", dict(zip(names, [1, 2, *[4] * 10], strict=True)))
    for part in ("val", "test"):
        write_classes(tmp_path / "data" / part, dict.fromkeys(names, 1))
    packed = pack_as("webdataset", tmp_path / "data", tmp_path / "packed", short_side=8)
    ours, exact = (load_splits("ecoset10", root) for root in (packed, tmp_path / "data"))
    assert len(exact.validation)
    assert np.array_equal(ours.validation.digests(), exact.validation.digests())
    assert {min(ours.train.store.pixels(id).shape[:2]) for id in ours.train.ids} == {8}


@PACKS
def test_a_packed_distorted_set_is_still_cropped_and_known(animals, tmp_path, pack_as, format):
    write_distorted(open_samples(animals), tmp_path / "set", PatchShuffle(), size=16, workers=0)
    for folder, cropped in ((tmp_path / "set", True), (animals, False)):
        store = open_samples(pack_as(format, folder, tmp_path / str(cropped))).store
        assert store.cropped is cropped
        assert store.fingerprint(20) == open_samples(animals).fingerprints()[20]
        del store.cropped
        store.header.version, store.header.cropped = 1, None
        assert store.cropped is cropped


@pytest.mark.parametrize("by_version_0_2", [False, True])
def test_corrupted_copies_must_be_of_the_images(tmp_path, write_classes, pack_as, by_version_0_2):
    pytest.importorskip("imagecorruptions")
    folder, copies = write_classes(tmp_path / "data", {"a": 70}, 32, "png"), tmp_path / "copies"
    write_corrupted(open_samples(folder), copies, ["pixelate"], [1], size=32, workers=0)

    def open_copies(data):
        if by_version_0_2:
            (copies / "originals.npy").unlink(missing_ok=True)
        return open_corrupted(open_samples(data), copies, "pixelate", 1, 32)[0]

    made = Generated(open_samples(folder).store, "pixelate", 1, 32, "short-side", 0)
    for data in (folder, pack_as("webdataset", folder, tmp_path / "pack")):
        assert np.array_equal(open_copies(data).pixels(5)[..., :3], made.pixels(5))
    shutil.copy(folder / "a/000.png", folder / "a/001.png")
    with pytest.raises(DataError, match=r"1_001\.png was not made from .*a/001\.png"):
        open_copies(folder)
    with pytest.raises(DataError, match="not made from"):
        write_corrupted(open_samples(folder), copies, ["contrast"], [1], size=32, workers=0)


def test_a_ready_made_copy_serves_one_image(tmp_path, write_classes):
    write_classes(tmp_path / "data", {"a/x": 1, "a/y": 1})
    write_classes(tmp_path / "c/fog/1", {"a": 1})
    with pytest.raises(DataError, match="could be of"):
        open_corrupted(open_samples(tmp_path / "data"), tmp_path / "c", "fog", 1, 224)


@pytest.mark.parametrize("format", ["folder", "webdataset"])
@pytest.mark.parametrize("kind", ["psol", "xml"])
def test_boxes_of_stored_pixels_turn_with_them(tmp_path, pack_as, format, kind):
    for folder in ("data/a", "boxes/a"):
        (tmp_path / folder).mkdir(parents=True)
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[8:16, 8:40] = 255
    box = "<xmin>8</xmin><ymin>8</ymin><xmax>40</xmax><ymax>16</ymax>"
    for turn in range(1, 9):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = turn
        Image.fromarray(pixels).save(tmp_path / f"data/a/{turn}.jpg", exif=exif)
        if kind == "psol":
            text = json.dumps({f"/x/a/{turn}.JPEG": [0.1, 0.2, 0.4, 0.2]})
            (tmp_path / f"boxes/{turn}.json").write_text(text)
        else:
            text = f"<annotation><object><bndbox>{box}</bndbox></object></annotation>"
            (tmp_path / f"boxes/a/{turn}.xml").write_text(text)
    samples = open_samples(pack_as(format, tmp_path / "data", tmp_path / "pack"))
    boxed = read_boxes(tmp_path / "boxes", samples)
    for id in range(8):
        upright = ImageOps.exif_transpose(Image.open(tmp_path / f"data/a/{id + 1}.jpg"))
        expected = upright.convert("1", dither=Image.Dither.NONE).getbbox()
        [box] = boxed.store.record(id)["boxes"]
        assert np.multiply(box, upright.size * 2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"a/000.jpg": {}, ".\\a\\000.jpg": {}}, "lists a/000.jpg twice"),
        ({"a/000.jpg": {"fixations": [[0.5, 0.25]]}}, "For fractions"),
    ],
)
def test_annotations_that_would_mislead_are_refused(tmp_path, write_classes, entries, message):
    (write_classes(tmp_path, {"a": 1}) / "annotations.json").write_text(json.dumps(entries))
    with pytest.raises(DataError, match=message):
        open_samples(tmp_path).store.annotation_counts()
