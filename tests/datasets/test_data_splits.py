import collections
import os
import pickle
import shutil
import tarfile

import numpy as np
import pytest
import scipy.io
import torch

from fovtransforms.datasets import (
    DataError,
    imagenet_classes,
    load_splits,
    make_loader,
    open_samples,
)

FORMATS = pytest.mark.parametrize("format", ["folder", "webdataset", "ffcv"])
TENCH, TABBY, TISSUE = "n01440764", "n02123045", "n15075141"


def papers_split(labels, quota):
    kept, rest, counts = [], [], collections.Counter()
    for index in np.random.Generator(np.random.PCG64(625130565)).permutation(len(labels)):
        counts[labels[index]] += 1
        (kept if counts[labels[index]] <= quota else rest).append(index)
    return kept, rest


def list_classes(folder, counts):
    """Empty files, which serve where nothing is decoded."""
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        (first := folder / name / "0.jpg").touch()
        for number in range(1, count):
            os.link(first, f"{folder}/{name}/{number}.jpg")
    return [label for label, count in enumerate(counts.values()) for _ in range(count)]


def test_imagenet_follows_the_papers_rule(tmp_path):
    train = list_classes(tmp_path / "train", {TENCH: 6300, TABBY: 1300, TISSUE: 700})
    val = list_classes(tmp_path / "val", {TENCH: 1100, TISSUE: 1050})
    (tmp_path / "test").mkdir()
    (tmp_path / "test/ILSVRC2012_test_00000001.JPEG").touch()
    data = load_splits("imagenet", tmp_path)
    kept, rest = papers_split(train, 1275)
    assert data.train.ids.tolist() == sorted(kept)
    assert data.validation.ids.tolist() == sorted(rest[:5000])
    assert data.test.labels.tolist() == [0] * 1100 + [999] * 1050
    assert data.test_subset.ids.tolist() == sorted(papers_split(val, 1000)[0])
    assert (len(data.classes), data.size, data.augmentation) == (1000, 224, "randaugment")


def test_imagenet_classes():
    classes = imagenet_classes()
    assert classes == sorted(set(classes))
    assert [classes.index(wnid) for wnid in (TENCH, TABBY, TISSUE)] == [0, 281, 999]


@FORMATS
def test_imagenet_subset_keeps_its_indices(tmp_path, write_classes, pack_as, read_all, format):
    folder = write_classes(tmp_path / "root/val", {TABBY: 1, TISSUE: 2})
    data = pack_as(format, folder, tmp_path / "out")
    assert read_all(data)[1].tolist() == [281, 999, 999]
    assert read_all(data, classes=[TISSUE, TABBY])[1].tolist() == [1, 0, 0]
    assert load_splits("folder", data).classes == [TABBY, TISSUE]
    only_validation = load_splits("imagenet", tmp_path / "root")
    assert only_validation.test.labels.tolist() == [281, 999, 999]
    with pytest.raises(DataError, match="no training samples"):
        make_loader(only_validation.train, batch_size=1, train=True)


@pytest.mark.parametrize("labels", ["devkit", "archive", "kaggle"])
def test_flat_validation_folder(tmp_path, write_classes, labels):
    root = tmp_path / "ILSVRC/Data/CLS-LOC" if labels == "kaggle" else tmp_path
    write_classes(root / "train", {TENCH: 2, TABBY: 2})
    (root / "val").mkdir()
    names = [f"ILSVRC2012_val_{number:08d}" for number in (1, 2, 3)]
    for name in names:
        shutil.copy(root / f"train/{TENCH}/000.jpg", root / f"val/{name}.JPEG")
    with pytest.raises(DataError, match="devkit"):
        load_splits("imagenet", tmp_path)

    if labels == "kaggle":
        rows = zip(names, [TABBY, TENCH, TABBY], strict=True)
        lines = ["ImageId,PredictionString", *(f"{name},{wnid} 1 2 3 4 " for name, wnid in rows)]
        (table := tmp_path / "LOC_val_solution.csv").write_text("\n".join(lines).replace(",", ";"))
        with pytest.raises(DataError, match=r"LOC_val_solution\.csv: its first line must be"):
            load_splits("imagenet", tmp_path)
        table.write_text("\n".join([*lines, " ", ","]).replace(",", ", "))
    else:
        (devkit := tmp_path / "ILSVRC2012_devkit_t12/data").mkdir(parents=True)
        synsets = np.array([(1, TABBY), (2, TENCH)], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
        scipy.io.savemat(devkit / "meta.mat", {"synsets": synsets})
        (devkit / "ILSVRC2012_validation_ground_truth.txt").write_text("1\n2\n1\n")
    if labels == "archive":
        with tarfile.open(f"{devkit.parent}.tar.gz", "w:gz") as tar:
            tar.add(devkit.parent, devkit.parent.name)
        shutil.rmtree(devkit.parent)
    for samples in (load_splits("imagenet", tmp_path).test, open_samples(root / "val")):
        found = {samples.name(id): samples.labels[id] for id in samples.ids}
        assert [found[f"{name}.JPEG"] for name in names] == [281, 0, 281]


@FORMATS
@pytest.mark.parametrize("name", ["imagenet", "cifar10", "ecoset", "ecoset10", "folder"])
def test_small_sets_work_under_every_name(tmp_path, write_classes, pack_as, read_all, format, name):
    write_classes(tmp_path / "root/train", {"a": 3, "b": 12, "c": 1})
    write_classes(tmp_path / "root/val", {"b": 2, "c": 1})
    data = load_splits(name, pack_as(format, tmp_path / "root", tmp_path / "out"))
    assert data.classes == ["a", "b", "c"]
    assert read_all(data.held_out)[1].tolist() == [1, 1, 2]
    assert data.held_out.part == "val"
    if name in ("ecoset", "folder"):
        assert (len(data.train), len(data.validation), len(data.test)) == (16, 3, 0)
    else:
        assert data.validation.labels.tolist() == [0, 1]
        assert data.test_subset.labels.tolist() == [1, 1, 2]
        assert sorted([*data.train.ids, *data.validation.ids]) == list(range(16))
        assert np.array_equal(data.train.ids, load_splits(name, tmp_path / "root").train.ids)


@FORMATS
def test_validation_takes_the_training_class_map(tmp_path, write_classes, pack_as, format):
    root = tmp_path / "root"
    write_classes(root / "train", {"a": 1, "b": 1, "c": 1})
    write_classes(root / "val", {"c": 1})
    assert open_samples(pack_as(format, root / "val", tmp_path / "part")).labels.tolist() == [2]
    whole = pack_as(format, root, tmp_path / "whole")
    assert open_samples(whole).labels.tolist() == [2]
    assert open_samples(whole, train=True).labels.tolist() == [0, 1, 2]
    write_classes(root / "val", {"z": 1})
    with pytest.raises(DataError, match="'z'"):
        load_splits("folder", root)


def test_one_image_per_class(tmp_path, write_classes):
    for part in ("train", "val"):
        write_classes(tmp_path / part, {"a": 1, "b": 1})
    data = load_splits("imagenet", tmp_path)
    assert (len(data.train), len(data.validation), len(data.test)) == (2, 0, 2)


def test_a_class_may_be_called_train(tmp_path, write_classes):
    write_classes(tmp_path, {"bus": 10, "test": 10, "train": 10})
    (tmp_path / "train.tar").touch()
    data = load_splits("folder", tmp_path)
    assert (data.classes, len(data.train) + len(data.validation)) == (["bus", "test", "train"], 30)


def test_ecoset10(tmp_path):
    names = [f"{number:04d}_thing" for number in range(12)]
    list_classes(tmp_path / "train", dict(zip(names, [1, 4810, *[3] * 9, 5], strict=True)))
    for part in ("val", "test"):
        list_classes(tmp_path / part, dict.fromkeys(names, 2))
    data = load_splits("ecoset10", tmp_path)
    assert data.classes == [*names[1:10], names[11]]
    assert np.bincount(data.train.labels).tolist() == [4800, *[3] * 8, 5]
    assert data.validation.labels.tolist() == [0] * 10
    assert data.test.ids.tolist() == list(range(40))
    for id, label in zip(data.test.ids, data.test.labels, strict=True):
        part = "val" if id < 20 else "test"
        assert f"/{part}/{data.classes[label]}/" in data.test.store.locate(id)
    assert len(load_splits("ecoset", tmp_path).test) == 24


@pytest.mark.parametrize("protocol", [2, 4, 5, "binary"])
def test_cifar_batches(tmp_path, pack_as, read_all, protocol):
    folder = tmp_path / f"root/cifar-10-batches-{'bin' if protocol == 'binary' else 'py'}"
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        pixels, labels = random.integers(0, 256, (10, 3072), np.uint8), random.permutation(10)
        if protocol == "binary":
            np.column_stack([labels, pixels]).astype(np.uint8).tofile(folder / f"{name}.bin")
        else:
            batch = {b"data": pixels, b"labels": labels.tolist()}
            (folder / name).write_bytes(pickle.dumps(batch, protocol))
    for format in ("folder", "webdataset", "ffcv"):
        data = load_splits("cifar10", pack_as(format, tmp_path / "root", tmp_path / format))
        assert (len(data.train) + len(data.validation), data.classes[9]) == (50, "truck")
        images, read_labels = read_all(data.test, size=data.size)
        assert torch.equal(images.flatten(1), torch.from_numpy(pixels))
        assert read_labels.tolist() == labels.tolist()


def test_cifar_batch_cannot_run_code(tmp_path):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(Intruder()))
    with pytest.raises(DataError, match=r"data_batch_1.*mkdir"):
        load_splits("cifar10", tmp_path)
    assert not (tmp_path / "ran").exists()
