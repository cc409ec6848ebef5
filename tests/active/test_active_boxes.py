"""Boxes from files, under the random resized crop, and from DDT."""

import json
import os
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import torch
from PIL import Image
from support.training_jobs import run_ranks
from torchvision.transforms import RandomResizedCrop

from fovtransforms import datasets
from fovtransforms.datasets.boxes import boxes_as_json, having_boxes, read_boxes
from fovtransforms.datasets.derived.canvases import write_canvases
from fovtransforms.training.active import pseudo_boxes
from fovtransforms.training.active.pseudo_boxes import BoxRegression, ddt, largest_region

XML = """<annotation><filename>%s</filename><size><width>200</width><height>100</height></size>
<object><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object>
<object><bndbox><xmin>50</xmin><ymin>10</ymin><xmax>150</xmax><ymax>60</ymax></bndbox></object>
</annotation>"""
FILES = {
    "xml": {"train/dog/a.b.xml": XML, "train/dog/._a.b.xml": "\0", "val/other.xml": XML},
    "swapped": {
        "dog/a.b.XML": XML.replace("xmin", "x")
        .replace("xmax", "xmin")
        .replace("<x>", "<xmax>")
        .replace("</x>", "</xmax>")
    },
    "psol": {"dog_bbox.json": json.dumps({"/home/x/train/dog/a.b.JPEG": [0.25, 0.1, 0.5, 0.5]})},
    "pixels": {
        "boxes.json": "\ufeff" + json.dumps({"dog\\a.b.JPEG": {"boxes": [[10, 2, 30, 12]]}})
    },
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


@pytest.fixture
def pets(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / "pets" / name).mkdir(parents=True)
        Image.new("RGB", (40, 20)).save(tmp_path / "pets" / name / "a.b.JPEG")
    return datasets.open_samples(tmp_path / "pets")


def loaded(samples):
    options = {"size": 20, "preset": "squash", "fields": "boxes", "workers": 0}
    [(_, labels, boxes)] = datasets.make_loader(samples, batch_size=9, train=False, **options)
    return labels.tolist(), boxes.tolist()


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_box(tmp_path, pets, kind):
    boxed = read_boxes(write(tmp_path / "boxes", FILES[kind]), pets)
    assert loaded(boxed) == ([1], [[[5, 2, 15, 12]]])
    (pets.store.path / "annotations.json").write_bytes(boxes_as_json(boxed))
    assert loaded(having_boxes(datasets.open_samples(pets.store.path))) == loaded(boxed)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FILES["xml"] | FILES["psol"], "dog/a.b.JPEG twice"),
        ({"x.json": '{"bird/a.JPEG": [0, 0, 1, 1]}'}, "no box for any image"),
        ({"x.json": '{"dog/a.b.JPEG": [0, 0, 30, 10]}'}, "not in fractions"),
        ({"x.json": '{"dog/a.b.JPEG": [[0, 0, 1, 1]]}'}, "dog/a.b.JPEG.*must be one box"),
        ({"x.json": '{"dog/a.b.JPEG": {"boxes": [[0.1, 0, 0.5, 1]]}}'}, "within one pixel"),
        ({"x.json": '{"cat/a.b": [0, 0, 1, 1], "dog/a.b": {"bbox": [1, 1, 9, 9]}}'}, "'bbox'"),
        ({"x.json": '{"dog/a.b": [0, 0, 1, 1], "dog/a.b": [0, 0, 0.5, 0.5]}'}, "dog/a.b"),
        ({"x.json": "[]"}, "must be one object"),
        ({"dog/a.b.xml": XML[:50]}, r"Cannot read .*a\.b\.xml"),
    ],
)
def test_unusable_boxes_are_refused(tmp_path, pets, files, message):
    with pytest.raises(datasets.DataError, match=message):
        read_boxes(write(tmp_path / "boxes", files), pets)


def test_data_without_boxes_is_refused(pets):
    with pytest.raises(datasets.DataError, match="has no boxes"):
        having_boxes(pets)


@pytest.mark.parametrize(("width", "height"), [(120, 90), (200, 12)])
def test_resized_crops_are_torchvisions_and_annotations_follow(tmp_path, width, height):
    y, x = np.mgrid[:height, :width]
    (tmp_path / "ramp").mkdir()
    Image.fromarray(np.dstack([x, y, x]).astype(np.uint8)).save(tmp_path / "ramp" / "0.png")
    corners = {"fixations": [[0, 0], [width, height]]}
    (tmp_path / "annotations.json").write_text(json.dumps({"ramp/0.png": corners}))
    [(images, _, points)] = datasets.make_loader(
        datasets.open_samples(tmp_path).select(np.zeros(600, int)),
        batch_size=600,
        train=True,
        size=8,
        augmentation="resized-crop",
        fields="fixations",
        workers=0,
    )
    # Where the image's corners went gives the window, and its pixels give their own places.
    step = torch.tensor([width, height]) / (points[:, 1] - points[:, 0])
    places = (3.5 - points[:, 0]) * step - 0.5
    torch.testing.assert_close(images[:, :2, 3, 3].float(), places, atol=1, rtol=0)
    assert (step[:, 0] < 0).float().mean() == pytest.approx(0.5, abs=0.08)

    sides = 8 * step.abs()
    starts = (4 - points[:, 0]) * step - sides / 2
    ours = torch.cat([starts.flip(1), sides.flip(1)], 1).round()
    blank = torch.empty(3, height, width)
    theirs = [RandomResizedCrop.get_params(blank, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(600)]
    assert scipy.stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 0.001


def test_the_largest_region_is_scipys():
    masks = torch.rand(40, 9, 14) < torch.linspace(0, 0.5, 40)[:, None, None]
    regions = largest_region(masks)
    assert regions[0].all()
    for mask, region in zip(masks.numpy(), regions.numpy(), strict=True):
        numbers, count = scipy.ndimage.label(mask, np.ones((3, 3)))
        if count:
            assert np.array_equal(region, numbers == numbers[region][0])
            assert region.sum() == np.bincount(numbers.ravel())[1:].max()


@pytest.mark.parametrize("sign", [1, -1])
def test_ddt_boxes_what_the_maps_share(sign):
    maps, shared = 0.1 * torch.randn(3, 16, 8, 10) + 5, sign * torch.randn(16, 1, 1)
    boxes = torch.tensor([[1, 1, 5, 4], [4, 3, 9, 7], [0, 2, 4, 6]])
    for one, (x0, y0, x1, y1) in zip(maps, boxes, strict=True):
        one[:, y0:y1, x0:x1] += shared
    maps[0, :, 7:, 9:] += shared
    torch.testing.assert_close(ddt(maps), boxes / torch.tensor([10, 8, 10, 8]))


@pytest.mark.parametrize(
    ("side", "given", "size"), [(64, None, 224), (128, None, 448), (64, 96, 96)]
)
def test_ddt_enlarges_tiny_images_less(tmp_path, pets, monkeypatch, side, given, size):
    vgg, seen = torch.nn.ModuleDict({"features": torch.nn.AvgPool2d(32)}), set()
    vgg.features.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].shape[2:]))
    monkeypatch.setattr(pseudo_boxes, "make_backbone", lambda *_, **__: (torch.nn.Identity(), vgg))
    write_canvases(pets, tmp_path / "canvases", side)
    pseudo_boxes.ddt_boxes(datasets.open_samples(tmp_path / "canvases"), given, workers=0)
    assert seen == {(size, size)}


@pytest.mark.parametrize(("sides", "least", "most"), [(None, 98, 126), ((8, 9), 8, 9)])
def test_canvases_of_any_size_have_their_objects_boxed(tmp_path, sides, least, most):
    (tmp_path / "objects" / "red").mkdir(parents=True)
    Image.new("RGB", (9, 9), "red").save(tmp_path / "objects" / "red" / "0.png")
    objects = datasets.open_samples(tmp_path / "objects")
    write_canvases(objects, str(tmp_path / "canvases"), 224, sides)
    [(name, record)] = json.loads((tmp_path / "canvases/annotations.json").read_text()).items()
    inside = Image.open(tmp_path / "canvases" / name).crop(record["boxes"][0])
    assert least <= min(inside.size) <= max(inside.size) <= most
    assert (np.array(inside) == [255, 0, 0]).all()
    with pytest.raises(ValueError, match="sides must be"):
        write_canvases(objects, tmp_path / "canvases", 32, (28, 36))


def test_the_regressor_is_not_taught_a_box_that_its_crop_missed():
    objective = BoxRegression(lambda _: torch.full((2, 4), 0.5))
    boxes = torch.tensor([[[2.0, 5, 7, 10]], [[10, 0, 10, 4]]])
    assert objective(torch.empty(2, 3, 10, 10), None, boxes) == pytest.approx(50 * 0.3**2 / 8)


def box_by_brightness(data, output):
    vgg = torch.nn.ModuleDict({"features": torch.nn.AvgPool2d(8)})
    pseudo_boxes.make_backbone = lambda *_, **__: (torch.nn.Identity(), vgg)
    boxed = pseudo_boxes.ddt_boxes(
        datasets.open_samples(data, train=True), 96, device="cpu", workers=0
    )
    np.save(output.with_name(f"{output.name}-{os.environ['RANK']}"), boxed.store.boxes)


def test_ranks_share_ddts_classes_and_all_get_every_box(few_stripes, tmp_path):
    for ranks in (1, 2):
        output = tmp_path / f"of-{ranks}"
        outcomes = run_ranks(
            partial(box_by_brightness, few_stripes / "canvases", output), output, ranks
        )
        assert [code for code, _ in outcomes] == [0] * ranks, outcomes
    alone = np.load(tmp_path / "of-1-0.npy")
    assert len(np.unique(alone, axis=0)) > 1
    for rank in range(2):
        np.testing.assert_array_equal(np.load(tmp_path / f"of-2-{rank}.npy"), alone)
