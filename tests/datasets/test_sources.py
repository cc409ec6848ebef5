"""Every source gives the samples and labels of the same class folder."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.shards import write_tar
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fovtransforms.datasets import DataError, load_splits, open_samples
from fovtransforms.datasets.boxes import boxes_as_json, read_boxes, with_boxes

CLASSES = ["cat", "dog", "eel"]
AS_FLOATS = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def files_of(folder):
    return [(file, CLASSES.index(file.parent.name)) for file in sorted(folder.glob("*/*"))]


def write_parquet(file, images, labels, names=CLASSES):
    """With the metadata that Hugging Face's `datasets` writes."""
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    features = {"img": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    about = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    file.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(arrow.table({"img": images, "label": labels}, metadata=about), file, 7)
    return file


def hub_parquet(folder, to):
    for number, rows in enumerate([files_of(folder)[:20], files_of(folder)[20:]]):
        images = [{"bytes": file.read_bytes(), "path": file.name} for file, _ in rows]
        write_parquet(to / f"data/train-{number:05}-of-00002.parquet", images, [y for _, y in rows])
    return to


def parquet_of_paths(folder, to):
    images = [{"bytes": None, "path": str(file)} for file, _ in files_of(folder)]
    return write_parquet(to / "all.parquet", images, [y for _, y in files_of(folder)])


def bare_parquet(folder, to):
    images, labels = zip(*((f.read_bytes(), CLASSES[y]) for f, y in files_of(folder)), strict=True)
    return write_parquet(to / "all.parquet", images, labels, None)


def csv_table(folder, to):
    (to / "all.csv").write_text("".join(f"{f},{CLASSES[y]}\n" for f, y in files_of(folder)[::-1]))
    return to / "all.csv"


def compressed_shard(folder, to):
    (to / "classes.txt").write_text("\n".join(CLASSES))
    members = [(f"{CLASSES[y]}/{f.name}", f.read_bytes()) for f, y in files_of(folder)]
    members += [(f"{CLASSES[y]}/{f.stem}.cls", b"%d" % y) for f, y in files_of(folder)]
    return write_tar(to / "0.tar.gz", members, "w:gz")


def dicts(folder, _):
    return [{"image": np.array(Image.open(f)), "label": CLASSES[y]} for f, y in files_of(folder)]


def halves(folder, _):
    whole = ImageFolder(folder, v2.PILToTensor())
    return ConcatDataset([Subset(whole, range(15)), Subset(whole, range(15, 37))])


WITH_NAMES = [
    hub_parquet,
    parquet_of_paths,
    csv_table,
    compressed_shard,
    lambda f, _: ImageFolder(f),
]
WITHOUT = [bare_parquet, dicts, halves, lambda folder, _: ImageFolder(folder, AS_FLOATS)]


@pytest.mark.parametrize("write", WITH_NAMES + WITHOUT)
def test_a_source_gives_its_class_folder(animals, tmp_path, read_all, write):
    data, folder = write(animals, tmp_path), open_samples(animals)
    samples = open_samples(data, train=True)
    assert samples.classes == CLASSES
    for ours, expected in zip(read_all(samples), read_all(folder), strict=True):
        assert torch.equal(ours, expected)
    if write in WITH_NAMES:
        assert np.array_equal(samples.digests(), folder.digests())
        assert np.array_equal(samples.fingerprints(), folder.fingerprints())
        held_out = (load_splits("folder", root).validation.ids for root in (data, animals))
        assert np.array_equal(*held_out)


def test_images_without_names_are_held_out_by_their_contents(animals, tmp_path):
    images, labels = zip(*((file.read_bytes(), y) for file, y in files_of(animals)), strict=True)
    held_out = []
    for step in (1, -1):
        file = write_parquet(tmp_path / f"{step}.parquet", images[::step], labels[::step])
        held_out.append(set(load_splits("folder", file).validation.digests()))
    assert held_out[0] == held_out[1] != set()


def test_a_random_transform_does_not_hide_an_image_folders_files(animals):
    augmented = ImageFolder(animals, v2.RandomCrop(8))
    ours, folder = (load_splits("folder", data).train for data in (augmented, animals))
    assert np.array_equal(ours.fingerprints(), folder.fingerprints())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_images_of_a_parquet_file(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    count, image = 1_000_000, bytes(300)
    table = arrow.table({"image": arrow.repeat(image, count), "label": np.arange(count) % 9})
    parquet.write_table(table, tmp_path / "0.parquet", use_dictionary=False)
    program = (
        "import sys, pyarrow.parquet; from fovtransforms.datasets import open_samples\n"
        "peak = lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])\n"
        "before = peak(); open_samples(sys.argv[1]); print(peak() - before)"
    )
    kilobytes = int(subprocess.check_output([sys.executable, "-c", program, tmp_path]))
    assert kilobytes * 1000 < count * len(image) * 0.8


def test_boxes_find_parquet_images_whose_names_repeat(animals, tmp_path):
    samples = open_samples(hub_parquet(animals, tmp_path / "hub"), train=True)
    boxes = np.linspace([0, 0, 0.5, 0.5], [0.4, 0.4, 1, 1], 37)
    (file := tmp_path / "boxes.json").write_bytes(boxes_as_json(with_boxes(samples, boxes)))
    for some in (samples, open_samples(animals), samples.select(slice(13, 30))):
        assert np.allclose(read_boxes(file, some).store.boxes[some.ids], boxes[some.ids])


def test_faults_of_parquet_files_are_named(animals, tmp_path):
    first, second = sorted(hub_parquet(animals, tmp_path).glob("data/*"))
    write_parquet(blind := tmp_path / "data/test.parquet", [b"x"], [-1])
    assert not load_splits("folder", tmp_path).test
    with pytest.raises(DataError, match="label -1"):
        open_samples(blind)
    for spoil, message in (
        (lambda: write_parquet(second, [b"x"], [0], ["dog", "cat"]), "classes are not those of"),
        (lambda: write_parquet(second, [b"x", b"y"], [0, None]), "no label"),
        (lambda: second.write_bytes(first.read_bytes()[:-9]), "00001-of-00002.parquet as parquet"),
        (second.unlink, "00001-of-00002.parquet is missing"),
    ):
        spoil()
        with pytest.raises(DataError, match=message):
            open_samples(tmp_path, train=True)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (TensorDataset(torch.rand(2, 3, 4, 4) - 2, torch.arange(2)), "Leave Normalize out"),
        (TensorDataset(torch.rand(2, 3, 4, 4), torch.rand(2)), "one whole number"),
        (TensorDataset(torch.rand(2, 3, 4, 4)), "pairs of an image and a label"),
        (TensorDataset(torch.rand(2, 16), torch.arange(2)), "channels"),
        (DataLoader([1, 2]), "not this DataLoader"),
        ([], "empty"),
    ],
)
def test_an_unusable_dataset_is_explained(dataset, message):
    with pytest.raises(DataError, match=message):
        open_samples(dataset)


def test_a_datasets_own_labels_win_over_its_attributes(animals):
    samples = open_samples(ImageFolder(animals, target_transform=lambda label: 2 - label))
    assert samples.labels.tolist() == [2 - label for _, label in files_of(animals)]
    assert samples.classes == ["0", "1", "2"]


def test_datasets_by_part_and_by_name(animals, tmp_path, monkeypatch, read_all):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "my_digits", raising=False)
    Path("my_digits.py").write_text(
        "import torch\n"
        "def parts():\n"
        "    images = torch.arange(6).byte().view(6, 1, 1).expand(6, 4, 4)\n"
        "    pairs = list(zip(images, [0, 1] * 3))\n"
        "    return {'train': pairs[:4], 'validation': pairs[4:]}\n"
    )
    splits = load_splits("folder", "python:my_digits:parts")
    assert (len(splits.train), splits.validation.part) == (4, "val")
    images, labels = read_all("python:my_digits.py:parts", workers=1)
    assert (images[:, :, 0, 0].tolist(), labels.tolist()) == ([[4] * 3, [5] * 3], [0, 1])


def test_tiny_imagenet(tmp_path, write_classes):
    wnids = "n01443537", "n01629819"
    write_classes(tmp_path / "train", {f"{wnid}/images": 2 for wnid in wnids})
    (tmp_path / f"train/{wnids[0]}/{wnids[0]}_boxes.txt").touch()
    for part in ("val", "test"):
        write_classes(tmp_path / part, {"images": 3}, suffix="JPEG")
    rows = (f"00{n}.JPEG\t{wnids[y]}\t0\t0\t9\t9\n" for n, y in enumerate([1, 0, 1]))
    (tmp_path / "val/val_annotations.txt").write_text("".join(rows))
    splits = load_splits("folder", tmp_path)
    assert (splits.classes, len(splits.train), len(splits.test)) == (list(wnids), 4, 0)
    val = splits.validation
    assert [val.name(id)[-8:-5] for id in val.ids] == ["001", "000", "002"]
    assert val.labels.tolist() == [0, 1, 1]
    assert open_samples(tmp_path / "val").labels.tolist() == [1, 25, 25]


def test_other_files_are_told_what_they_are(animals, tmp_path):
    shutil.make_archive(tmp_path / "photos", "zip", animals)
    for path, message in (
        (animals / "cat/000.jpg", "is one image"),
        (tmp_path / "photos.zip", "Unpack an archive"),
        (tmp_path / "train-*.parquet", "No shard matches"),
    ):
        with pytest.raises(DataError, match=message):
            open_samples(path)
