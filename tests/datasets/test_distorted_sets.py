import json
import runpy
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from fovtransforms import ForegroundComposite, PatchShuffle
from fovtransforms.datasets import (
    DataError,
    distort,
    make_loader,
    open_samples,
    pack,
    write_distorted,
)

SIDE = 24
CROP = {"size": SIDE, "preset": "short-side"}
NAMES = [f"{folder}/{number}.png" for folder in ("chat", "été.1") for number in range(6)]
BLUE = 0, 0, 255


@pytest.fixture
def clean(tmp_path):
    """Dark, oblong images with a bright 10×8 object, and their masks."""
    random = np.random.default_rng(0)
    for name in NAMES:
        pixels, mask = random.integers(20, size=(SIDE, 30, 3)), np.zeros((SIDE, 30))
        pixels[8:16, 10:20] += 200
        mask[8:16, 10:20] = 1
        for folder, image in (("clean", pixels), ("masks", mask)):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.astype(np.uint8)).save(tmp_path / folder / name)
    Image.new("RGB", (5, 5), BLUE).save(tmp_path / "sky.png")
    return open_samples(tmp_path / "clean")


@pytest.fixture
def script(pytestconfig, monkeypatch):
    def run(*words):
        words = *words, "--size", SIDE, "--preset", "short-side"
        monkeypatch.setattr(sys, "argv", ["distort.py", *map(str, words)])
        runpy.run_path(str(pytestconfig.rootpath / "datasets/distort.py"), run_name="__main__")

    return run


def pixels_of(samples):
    return np.stack([samples.store.pixels(id)[..., :3] for id in samples.ids.tolist()])


def patches(image):
    return [image[y : y + 8, x : x + 8].tobytes() for y in (0, 8, 16) for x in (0, 8, 16)]


def test_each_image_has_its_own_permutation(clean):
    state = torch.get_rng_state()
    shuffled = distort(clean, PatchShuffle(3), **CROP)
    results, orders = pixels_of(shuffled), set()
    for before, after in zip(pixels_of(clean)[:, :, 3:27], results, strict=True):
        order = [patches(before).index(patch) for patch in patches(after)]
        assert order != sorted(order) == list(range(9))
        orders.add(tuple(order))
    assert len(orders) == len(clean)
    assert torch.equal(state, torch.get_rng_state())
    assert np.array_equal(pixels_of(shuffled.select(np.array([7, 2]))), results[[7, 2]])
    assert not np.array_equal(pixels_of(distort(clean, PatchShuffle(3), seed=-1, **CROP)), results)


def test_a_loader_reads_the_scripts_copies_without_loss(clean, tmp_path, script):
    (flags := tmp_path / "flags.yaml").write_text("grid: 3")
    script("shuffle", tmp_path / "clean", tmp_path / "out", "--config", flags, "--workers", 2)
    copies = open_samples(tmp_path / "out")
    assert copies.classes == clean.classes
    [(images, labels)] = make_loader(copies, batch_size=12, train=False, workers=0, **CROP)
    assert labels.tolist() == clean.labels.tolist()
    expected = pixels_of(distort(clean, PatchShuffle(3), **CROP))
    assert np.array_equal(images.permute(0, 2, 3, 1), expected)


@pytest.mark.parametrize("masks", [True, False])
def test_composites_keep_the_foreground_and_name_images_with_none(clean, tmp_path, script, masks):
    objects = pixels_of(clean)[1:, 8:16, 10:20].reshape(11, -1, 3)
    Image.new("RGB", (30, SIDE)).save(tmp_path / ("masks" if masks else "clean") / NAMES[0])
    flags = "--backgrounds", tmp_path / "sky.png", *["--masks", tmp_path / "masks"] * masks
    with pytest.raises(SystemExit, match=r"chat/0\.png.*\n1 of 12 were left out"):
        script("composite", tmp_path / "clean", tmp_path / "out", *flags, "--workers", 0)
    results = pixels_of(open_samples(tmp_path / "out"))
    shown = (results != BLUE).any(-1)
    for result, places, whole in zip(results, shown, objects, strict=True):
        assert sorted(result[places].tolist()) == sorted(whole.tolist())
    assert len(np.unique(shown, axis=0)) == 11


def test_writing_resumes_and_never_mixes_sets(clean, tmp_path):
    def write(samples=clean, output=tmp_path / "out", transform=None, **options):
        transform = transform or PatchShuffle(3)
        return write_distorted(samples, output, transform, workers=0, **CROP | options)

    write(clean.select(slice(1)))
    (first,) = (tmp_path / "out/chat").iterdir()
    written = first.stat().st_mtime_ns
    first.with_name(".00000001_1.png.partial").write_bytes(b"what a killed job left")
    assert write() == []
    assert first.stat().st_mtime_ns == written
    assert len(list((tmp_path / "out").glob("*/[!.]*"))) == 12

    composite = ForegroundComposite(tmp_path / "sky.png")
    for message, options in {
        "another seed": {"seed": 1},
        "another grid": {"transform": PatchShuffle(2)},
        "another distortion": {"transform": composite, "masks": tmp_path / "masks"},
        "not made from": {"samples": open_samples(tmp_path / "masks")},
        "not empty": {"output": tmp_path / "masks"},
        "pass for a class": {"output": tmp_path / "clean/shuffled"},
        "does not divide": {"transform": PatchShuffle(5)},
    }.items():
        with pytest.raises(ValueError, match=message):
            write(**options)


def test_composites_of_other_masks_are_not_resumed(clean, tmp_path):
    def write(samples):
        composite, options = ForegroundComposite(tmp_path / "sky.png"), CROP | {"workers": 0}
        write_distorted(samples, tmp_path / "out", composite, masks=tmp_path / "masks", **options)

    write(clean.select(slice(2)))
    write(clean)
    Image.new("L", (30, SIDE), 1).save(tmp_path / "masks" / NAMES[3])
    with pytest.raises(DataError, match="other masks"):
        write(clean)


def test_a_folder_in_format_1_resumes(tmp_path):
    (tmp_path / "clean/a").mkdir(parents=True)
    Image.new("RGB", (8, 8), BLUE).save(tmp_path / "clean/a/b.png")
    stored = {"fovtransforms_format": 1, "distortion": "shuffle", "grid": [4, 4], "size": 224}
    stored |= {"data_digest": "4a22ed785311aa99", "preset": "margin", "seed": 0}
    (tmp_path / "out").mkdir()
    (tmp_path / "out/distortion.json").write_text(json.dumps(stored))
    write_distorted(open_samples(tmp_path / "clean"), tmp_path / "out", PatchShuffle(), workers=0)
    assert open_samples(tmp_path / "out").name(0) == "a/00000000_b.png"


def test_a_mask_of_another_size_is_refused(clean, tmp_path):
    Image.new("L", (SIDE, 30), 1).save(tmp_path / "masks" / NAMES[0])
    composites = distort(clean, ForegroundComposite(tmp_path / "sky.png"), masks=tmp_path / "masks")
    with pytest.raises(DataError, match=r"is \(24, 30\), but its mask is \(30, 24\)"):
        pixels_of(composites)


def test_images_that_packing_shrank_are_not_enlarged(clean, tmp_path):
    pytest.importorskip("webdataset")
    pack(clean.store.path, tmp_path / "packed", short_side=12, workers=0, progress=False)
    packed = open_samples(tmp_path / "packed")
    assert pixels_of(distort(packed, PatchShuffle(3), size=12, preset="short-side")).shape[1] == 12
    with pytest.raises(DataError, match="--short-side 24"):
        distort(packed, PatchShuffle(3), **CROP)
