"""No image crosses between parts, and no part passes for another."""

import shutil

import numpy as np
import pytest

from fovtransforms.datasets import DataError, load_splits, open_samples
from fovtransforms.datasets.arguments import choose_images
from fovtransforms.datasets.splits import version_1_digest, version_1_splits

OLD_DIGEST = "4ab1a2e6edcbff44"
OLD_HELD_OUT = [1, 6, 11, 16, 21, 26, 33, 37, 42, 48, 50, 59]
FIRST_HELD_OUT = [28, 70, 71, 75, 124]


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def names_in(samples):
    return {samples.name(id) for id in samples.ids}


def test_adding_and_removing_photographs_moves_no_other(tmp_path):
    touch(tmp_path, [f"{name}/IMG_{n}.jpg" for name in ("cat", "dog") for n in range(30)])
    held = names_in(load_splits("folder", tmp_path).validation)
    assert held
    for step in range(20):
        touch(tmp_path, [new := f"{('ant', 'cat', 'dog')[step % 3]}/{step}.jpg"])
        now = names_in(load_splits("folder", tmp_path).validation)
        assert {name for name in now ^ held if "IMG" in name} == set(), new
    gone = min(names_in(load_splits("folder", tmp_path).train) - {"ant/0.jpg"}, key=str.swapcase)
    (tmp_path / gone).unlink()
    assert {n for n in names_in(load_splits("folder", tmp_path).validation) if "IMG" in n} == held


def test_a_tenth_is_held_out_wherever_the_files_lie(tmp_path):
    names = [f"{name}/{n:04}" for name in ("cat", "dog") for n in range(500)]
    touch(tmp_path / "one", [f"{name}.jpg" for name in names])
    touch(tmp_path / "other/train", [f"{name}.png" for name in names])
    one, other = (load_splits("folder", tmp_path / root) for root in ("one", "other"))
    assert np.array_equal(one.validation.ids, other.validation.ids)
    assert one.validation.ids[:5].tolist() == FIRST_HELD_OUT
    assert 80 < len(one.validation) < 120
    assert sorted([*one.train.ids, *one.validation.ids]) == list(range(1000))
    assert (one.train.part, one.validation.part, one.held_out.part) == ("train", "val", "val")
    assert len(one.test) == len(one.test_subset) == 0


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8])
def test_small_folders_train_every_class_and_hold_out_what_they_can(tmp_path, count):
    touch(tmp_path, [f"{name}/{n}.jpg" for name in "abcdefghijklmnopqrst" for n in range(count)])
    splits = load_splits("folder", tmp_path)
    assert set(splits.train.labels) == set(range(20))
    assert bool(splits.validation) == (count > 1)


@pytest.mark.parametrize("part", ["val", "test"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.mkdir(), "is empty"),
        (lambda path: (path / "a").mkdir(parents=True), "holds no class folders"),
        (lambda path: path.symlink_to("unmounted"), "link to unmounted"),
    ],
)
def test_an_empty_part_is_not_replaced(tmp_path, part, spoil, message):
    touch(tmp_path, [f"{p}/{c}/0.jpg" for p in {"train", "val", "test"} - {part} for c in "ab"])
    spoil(tmp_path / part)
    with pytest.raises(DataError, match=f"{part}.*{message}"):
        load_splits("folder", tmp_path)
    assert open_samples(tmp_path, train=True).part == "train"
    if part == "val":
        with pytest.raises(DataError, match=message):
            open_samples(tmp_path)


@pytest.mark.parametrize("format", ["folder", "webdataset", "ffcv"])
def test_an_absent_part_is_not_replaced(tmp_path, write_classes, pack_as, format):
    write_classes(tmp_path / "root/train", {"a": 2, "b": 2})
    root = pack_as(format, tmp_path / "root", tmp_path / "packed")
    with pytest.raises(DataError, match="no val or test part, only train"):
        open_samples(root)
    [part] = root.iterdir()
    assert open_samples(part).part == "train"
    with pytest.raises(DataError, match="no test images"):
        choose_images({"data": root, "dataset": "folder", "split": "test"})
    assert choose_images({"data": root, "dataset": "folder"}).part == "val"
    if format != "folder":
        assert open_samples(part.rename(tmp_path / "renamed")).part == "train"


def test_a_test_part_keeps_its_name(tmp_path):
    touch(tmp_path, [f"test/{name}/0.jpg" for name in "ab"])
    assert open_samples(tmp_path).part == "test"
    with pytest.raises(DataError, match="no train part"):
        open_samples(tmp_path, train=True)
    touch(tmp_path, [f"train/{name}/{n}.jpg" for name in "ab" for n in range(4)])
    splits = load_splits("folder", tmp_path)
    assert (splits.validation.store.path.name, splits.test.part) == ("train", "test")


def test_a_run_of_version_0_2_finds_its_split(tmp_path):
    """The figures are what fovtransforms 0.2.0 gives for this folder."""
    for number in range(60):
        (file := tmp_path / f"data/{number % 12}/{number}.ppm").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_bytes(b"P6 1 1 255 " + bytes([number] * 3))
    (tmp_path / "data/notes").mkdir()
    splits = version_1_splits("folder", tmp_path / "data", OLD_DIGEST)
    assert splits.held_out.ids.tolist() == OLD_HELD_OUT
    assert splits.classes[:4] == ["0", "1", "10", "11"]
    assert version_1_digest(splits.train) == OLD_DIGEST
    shutil.copy(file, file.with_name("new.ppm"))
    assert version_1_splits("folder", tmp_path / "data", OLD_DIGEST) is None
