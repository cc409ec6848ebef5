import json
import lzma
import runpy
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fovtransforms.datasets import PRESETS, DataError, open_samples, pack
from fovtransforms.datasets.formats import cache
from fovtransforms.datasets.formats import webdataset as shards

SCRIPT = Path(__file__).parents[2] / "datasets/pack.py"
STORED = Path(__file__).parent / "stored"
PACKS = pytest.mark.parametrize("format", ["webdataset", "ffcv"])


@PACKS
def test_shrunk_images_give_nearly_the_same_crop(
    tmp_path, write_classes, pack_as, read_all, format
):
    folder = write_classes(tmp_path / "data", {"a": 3}, side=400)
    sides = {"short_side": 256, "held_out_short_side": 256}
    packed = pack_as(format, folder, tmp_path / "out", workers=1, **sides)
    assert min(open_samples(packed).store.pixels(0).shape[:2]) == 256
    for preset in PRESETS:
        ours, exact = (read_all(path, size=224, preset=preset)[0] for path in (packed, folder))
        assert (ours.float() - exact).abs().mean() < 1
    with pytest.raises(DataError, match="--short-side 293"):
        read_all(packed, size=256, preset="margin")


@PACKS
def test_corrupt_image_leaves_nothing(tmp_path, write_classes, pack_as, format):
    folder = write_classes(tmp_path / "data", {"a": 40})
    (folder / "a/039.jpg").write_bytes(b"")
    with pytest.raises(DataError, match=r"a/039\.jpg"):
        pack_as(format, folder, tmp_path / "out", workers=1)
    assert list(tmp_path.iterdir()) == [folder]


@PACKS
def test_output_may_be_an_empty_folder_but_nothing_else(animals, tmp_path, pack_as, format):
    assert len(open_samples(pack_as(format, animals, tmp_path))) == 37
    with pytest.raises(FileExistsError):
        pack_as(format, animals, tmp_path)
    with pytest.raises(ValueError, match="pass for a class"):
        pack_as(format, animals, animals / "out")


def test_killed_pack_leaves_no_result_and_can_be_rerun(tmp_path, write_classes, pack_as):
    pytest.importorskip("webdataset")
    folder = write_classes(tmp_path / "data", {"a": 1}, side=400)
    for number in range(3000):
        (folder / f"a/copy{number}.jpg").symlink_to("000.jpg")
    output = tmp_path / "out"
    command = [sys.executable, SCRIPT, folder, output, "--shard-size", "5", "--workers", "0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not list(tmp_path.glob(".out.partial/**/shard-000001.tar")):
                assert process.poll() is None
                time.sleep(0.05)
            with pytest.raises(FileExistsError, match="Another process"):
                pack(folder, output)
        finally:
            process.kill()
    assert not output.exists()
    small = write_classes(tmp_path / "small", {"a": 2})
    assert len(open_samples(pack_as("webdataset", small, output))) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out", "small"]


def test_script(animals, tmp_path, monkeypatch, capsys):
    pytest.importorskip("ffcv")
    arguments = [str(animals), str(tmp_path / "a.ffcv"), "--format", "ffcv"]
    monkeypatch.setattr(sys, "argv", ["pack.py", *arguments])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert "37/37" in capsys.readouterr().err
    assert len(open_samples(tmp_path / "a.ffcv")) == 37
    with pytest.raises(SystemExit, match=r"a\.ffcv exists"):
        runpy.run_path(str(SCRIPT), run_name="__main__")


def test_names_are_never_commands(animals, tmp_path, pack_as, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "pipe:touch ran; {1..2}.tar"
    with pytest.raises(DataError, match="No shard matches"):
        open_samples(f"./{name}")
    pack_as("webdataset", animals, name)
    assert len(open_samples(f"./{name}")) == len(open_samples(".")) == 37
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_webdataset_reads_our_shards(animals, tmp_path, pack_as):
    output = pack_as("webdataset", animals, tmp_path / "out", shard_size=20)
    urls = [str(file) for file in sorted(output.glob("*.tar"))]
    samples = list(pytest.importorskip("webdataset").WebDataset(urls, shardshuffle=False))
    assert sorted(int(sample["__key__"]) for sample in samples) == list(range(37))
    assert len({sample["cls"] for sample in samples[:10]}) > 1
    for sample in samples:
        name = json.loads(sample["json"])["name"]
        assert sample["jpg"] == (animals / name).read_bytes()
        assert name.startswith(["cat", "dog", "eel"][int(sample["cls"])])
    one = open_samples(output / "shard-000001.tar")
    assert one.ids.tolist() == sorted(int(sample["__key__"]) for sample in samples[20:])


def test_ffcv_reads_our_file(tmp_path, pack_as, read_all):
    for number, suffix in enumerate(["png", "jpg", "png"]):
        (tmp_path / f"data/{number}").mkdir(parents=True)
        Image.new("RGB", (16, 16), (200, 90 * number, 0)).save(
            tmp_path / f"data/{number}/0.{suffix}"
        )
    file = pack_as("ffcv", tmp_path / "data", tmp_path / "out.ffcv")
    ffcv = pytest.importorskip("ffcv")
    pipelines = {"checksum": None, "record": None}
    [(images, labels)] = ffcv.Loader(str(file), 3, num_workers=1, pipelines=pipelines)
    ours, _ = read_all(tmp_path / "data")
    torch.testing.assert_close(images.permute(0, 3, 1, 2), ours, rtol=0, atol=2)
    assert labels.flatten().tolist() == [0, 1, 2]


def colour(number):
    return np.full((16, 16, 3), 20 * number, np.uint8)


@pytest.mark.parametrize("mode", ["raw", "jpg"])
def test_files_of_ffcvs_own_writer(tmp_path, read_all, mode):
    ffcv = pytest.importorskip("ffcv")
    fields = {"y": ffcv.fields.IntField(), "x": ffcv.fields.RGBImageField(mode)}
    writer = ffcv.DatasetWriter(str(tmp_path / "val_16.beton"), fields, num_workers=1)
    writer.from_indexed_dataset([(number % 3, colour(number)) for number in range(7)])
    images, labels = read_all(tmp_path)
    assert images[:, 0, 0, 0].tolist() == [20 * number for number in range(7)]
    assert labels.tolist() == [0, 1, 2, 0, 1, 2, 0]


def write_other_shards(pattern, numbers, members=lambda number: {"cls": number % 3}):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(str(pattern), maxcount=3, verbose=0) as writer:
        for number in numbers:
            key = f"some.folder/{number}"
            writer.write({"__key__": key, "png": colour(number), **members(number)})


@pytest.mark.parametrize(
    "members",
    [
        lambda number: {"cls": number % 3, "mask.png": colour(0), "pickle": b"never loaded"},
        lambda number: {"json": {"label": number % 3}},
    ],
)
def test_shards_of_other_tools(tmp_path, read_all, members):
    write_other_shards(tmp_path / "set-train-%02d.tar", range(7), members)
    write_other_shards(tmp_path / "set-validation-%02d.tar", range(7, 9), members)
    for pattern in ("set-train-{00..02}.tar", "set-train-*.tar"):
        images, labels = read_all(tmp_path / pattern)
        assert images[:, 0, 0, 0].tolist() == [20 * number for number in range(7)]
        assert labels.tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert len(open_samples(tmp_path, train=True)) == 7
    assert open_samples(tmp_path, classes=list("xyz")).labels.tolist() == [1, 2]
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfred\r\ngreen\r\nblue\r\n\r\n")
    assert open_samples(tmp_path).classes == ["red", "green", "blue"]
    for text, message in (("a\n\nb\nc", "1 has a blank"), ("a\nb\na", "0 and 2"), ("", "no cl")):
        (tmp_path / "classes.txt").write_text(text)
        with pytest.raises(DataError, match=rf"classes\.txt.*{message}"):
            open_samples(tmp_path)
    (tmp_path / "classes.txt").unlink()
    with pytest.raises(DataError, match=r"set-train-03\.tar"):
        open_samples(tmp_path / "set-train-{00..03}.tar")


def test_shard_made_with_tar_on_a_mac(tmp_path, read_all):
    pytest.importorskip("webdataset")
    (folder := tmp_path / "files").mkdir()
    Image.fromarray(colour(3)).save(folder / "a.PNG")
    (folder / "b.png").hardlink_to(folder / "a.PNG")
    for name in ("a.cls", "b.cls", "._a.PNG", ".DS_Store", "README.md"):
        (folder / name).write_text("2\n")
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        tar.add(folder, ".")
    images, labels = read_all(tmp_path / "shard.tar")
    assert (images[:, 0, 0, 0].tolist(), labels.tolist()) == ([60, 60], [2, 2])


@pytest.mark.parametrize(
    ("name", "members", "message"),
    [
        ("%d.tar", {}, "some.folder/0 in .*0.tar.*no label"),
        ("%d.tar", {"cls": -1}, r"0.tar \(some.folder/0.png\) has label -1"),
        ("%d.tar", {"json": {"label": 1.5}}, "some.folder/0 in"),
        ("%d.tar", {"cls": 0, "jpg": b""}, "needs one image"),
    ],
)
def test_unusable_shards_are_explained(tmp_path, name, members, message):
    write_other_shards(tmp_path / name, [0], lambda _: members)
    with pytest.raises(DataError, match=message):
        open_samples(tmp_path)


def test_index_of_large_shards_is_cached_until_they_change(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr(cache, "_KEPT_FROM_BYTES", 0)
    write_other_shards(tmp_path / "%d.tar", range(4))
    open_samples(tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(shards, "scan")
        assert open_samples(tmp_path).labels.tolist() == [0, 1, 2, 0]
    write_other_shards(tmp_path / "%d.tar", range(1, 5))
    assert open_samples(tmp_path).labels.tolist() == [1, 2, 0, 1]


@pytest.mark.parametrize("name", ["version-1-shards", "version-1.ffcv"])
def test_version_1_packs_open_whole(tmp_path, read_all, name):
    if name.endswith("ffcv"):
        pytest.importorskip("ffcv")
        (tmp_path / name).write_bytes(lzma.decompress((STORED / f"{name}.xz").read_bytes()))
    else:
        shutil.copytree(STORED / name, tmp_path / name)
    samples = open_samples(tmp_path / name)
    images, labels, boxes, fixations = read_all(samples, size=8, fields=["boxes", "fixations"])
    assert samples.classes == ["dark", "light"]
    assert [samples.name(id) for id in samples.ids] == ["dark/big.png", "light/small.png"]
    assert samples.store.shrunk_to == 8
    assert (images.flatten(1).unique(dim=1).tolist(), labels.tolist()) == ([[40], [200]], [0, 1])
    assert (boxes[0].tolist(), fixations[1].tolist()) == ([[1, 2, 3, 4]], [[5, 6]])


def test_later_version_is_refused(tmp_path):
    shutil.copytree(STORED / "version-1-shards", tmp_path, dirs_exist_ok=True)
    np.savez(tmp_path / "index.npz", about=json.dumps({"header": {"version": 3}}))
    with pytest.raises(DataError, match="version is 3; upgrade"):
        open_samples(tmp_path)
