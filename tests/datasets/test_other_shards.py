"""Shards as other tools leave them."""

import io
import json
import shutil
import subprocess

import numpy as np
import pytest
from support.shards import grey_png, sample, write_tar

from fovtransforms.datasets import DataError, open_samples
from fovtransforms.datasets.formats import cache
from fovtransforms.datasets.formats.shard_scan import scan

THREE = [member for label in range(3) for member in sample(str(label), label)]


def labels_in(path):
    """The labels, once each is seen to be that of its image."""
    samples = open_samples(path)
    assert [samples.store.pixels(id)[0, 0, 0] for id in samples.ids] == samples.labels.tolist()
    return samples.labels.tolist()


@pytest.mark.parametrize(
    "keys",
    [
        ["photo", "photo.1", "photo.2"],
        ["../up/a", "./a", "/abs/a"],
        [".data/v1.0/a", "x/" * 80 + "a", "ünï cödé"],
        ["a", "a", "a"],
    ],
)
@pytest.mark.parametrize("apart", [False, True])
def test_names_and_order_of_members(tmp_path, keys, apart):
    members = [member for label, key in enumerate(keys) for member in sample(key, label)]
    members = members[1::2] + members[::2] if apart else members
    assert labels_in(write_tar(tmp_path / "0.tar", members)) == [0, 1, 2]


def test_labels_beside_whole_names_and_dotted_fields(tmp_path):
    members = [("a.png", grey_png(1)), ("a.png.json", b'{"label": 1}')]
    members += [("b.input.png", grey_png(2)), ("b.cls.txt", b"2\n")]
    assert labels_in(write_tar(tmp_path / "0.tar", members)) == [1, 2]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("0.tgz", "w:gz"),
        ("0.tar", "w:gz"),
        ("0.tar.gz", "w"),
        ("0.tar.xz", "w:xz"),
        ("0.tar.bz2", "w:bz2"),
    ],
)
def test_compressed_shards(tmp_path, name, mode):
    file = write_tar(tmp_path / name, THREE, mode)
    assert labels_in(tmp_path) == [0, 1, 2]
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(DataError, match=name):
        open_samples(tmp_path)


def test_a_copy_is_kept_until_its_shard_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_KEPT_FROM_BYTES", 0)
    file = write_tar(tmp_path / "0.tgz", THREE, "w:gz")
    assert labels_in(file) == [0, 1, 2]
    [copy] = tmp_path.glob("cache/*/*.data")
    copy.unlink()
    assert labels_in(file) == [0, 1, 2]
    assert labels_in(write_tar(file, THREE[2:], "w:gz")) == [1, 2]
    assert len(list(tmp_path.glob("cache/*/*.data"))) == 1


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
@pytest.mark.parametrize("blocks", [1, 137, 2048])
def test_the_tar_command_with_any_blocking_factor(tmp_path, blocks):
    (files := tmp_path / "files").mkdir()
    for name, data in THREE:
        (files / name).write_bytes(data)
    (files / "3.png").symlink_to("2.png")
    (files / "3.cls").write_text("2")
    subprocess.run(["tar", "-b", str(blocks), "-cf", "../0.tar", "."], cwd=files, check=True)
    assert sorted(labels_in(tmp_path / "0.tar")) == [0, 1, 2, 2]


@pytest.mark.parametrize("end", [0, 1024, 2048, 2100, 2561, 6144, "garbled", "zeroed"])
def test_a_cut_shard_is_named(tmp_path, end):
    data = (file := write_tar(tmp_path / "0.tar", THREE)).read_bytes()
    spoiled = {"garbled": data[:2048] + b"?" + data[2049:], "zeroed": data[:2048] + bytes(2**23)}
    file.write_bytes(spoiled.get(end) or data[:end])
    with pytest.raises(DataError, match=r"0\.tar"):
        open_samples(file)


def test_a_stream_gives_the_same_index_with_its_hashes(tmp_path):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    samples = open_samples(file := write_tar(tmp_path / "0.tar", THREE[::-1]))
    index = scan(Pipe(file.read_bytes()), "a pipe")
    assert np.array_equal(index.rows, samples.store.rows)
    assert np.array_equal(index.digests, samples.digests())
    with pytest.raises(DataError, match=r"a pipe.*cut"):
        scan(Pipe(file.read_bytes()[:4096]), "a pipe")


@pytest.mark.parametrize(
    ("names", "notes", "missing"),
    [
        (["a-000.tar", "a-002.tar"], {}, "a-001.tar"),
        (["8.tar", "9.tar", "11.tar"], {}, "10.tar"),
        (["a-0-of-3.tar", "a-1-of-3.tar"], {}, "a-2-of-3.tar"),
        (["0.tar", "1.tar"], {"nshards.txt": 3}, "2.tar"),
        (
            ["1.tar"],
            {"_info.json": {"splits": {"val": {"filenames": ["0.tar", "1.tar"]}}}},
            "0.tar",
        ),
    ],
)
def test_a_missing_shard_is_named(tmp_path, names, notes, missing):
    for name in names:
        write_tar(tmp_path / name, THREE)
    for name, value in notes.items():
        (tmp_path / name).write_text(json.dumps(value))
    for path in (tmp_path, tmp_path / "*.tar"):
        with pytest.raises(DataError, match=f"shard {missing} is missing"):
            open_samples(path)
    assert len(open_samples(tmp_path / names[0])) == 3
    write_tar(tmp_path / missing, THREE)
    assert len(open_samples(tmp_path)) == 3 * len(names) + 3


def test_images_keep_the_names_that_the_hub_gives(tmp_path):
    about = json.dumps({"name": "tench", "filename": "n01/a.JPEG"}).encode()
    samples = open_samples(write_tar(tmp_path / "0.tar", [*THREE[:4], ("0.json", about)]))
    assert [samples.name(id) for id in samples.ids] == ["n01/a.JPEG", "1.png"]


def test_our_pack_needs_its_index(animals, tmp_path, pack_as):
    (pack_as("webdataset", animals, tmp_path / "pack") / "index.npz").unlink()
    with pytest.raises(DataError, match=r"index\.npz.*Copy that too"):
        open_samples(tmp_path / "pack")
