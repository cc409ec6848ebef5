"""Boxes and fixations follow their images through the loader."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from fovtransforms import functional
from fovtransforms.datasets import DataError


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    """White boxes on black, each with a fixation at its centre; image 0 has no annotation."""
    folder = tmp_path_factory.mktemp("targets")
    (folder / "a").mkdir()
    random, annotations = np.random.default_rng(0), {}
    for number in range(80):
        x, y = random.integers(40, 70), random.integers(30, 50)
        pixels = np.zeros((96, 128, 3), np.uint8)
        pixels[y : y + 16, x : x + 24] = 255
        Image.fromarray(pixels).save(folder / f"a/{number:02d}.png")
        record = {
            "boxes": [[x, y, x + 24, y + 16]],
            "fixations": [[x + 12, y + 8]] * (1 + number % 2),
        }
        annotations[f"a/{number:02d}.png"] = record
    del annotations["a/00.png"]
    (folder / "annotations.json").write_text(json.dumps(annotations, default=int))
    return folder


@pytest.mark.parametrize("format", ["folder", "webdataset", "ffcv"])
@pytest.mark.parametrize("preset", ["short-side", "margin", "squash"])
@pytest.mark.parametrize("augmentation", ["none", "randaugment"])
def test_boxes_and_fixations_follow_the_pixels(
    targets, tmp_path, pack_as, read_all, monkeypatch, format, preset, augmentation
):
    # Every operation but a warp gets the code of the identity.
    codes = SimpleNamespace(index=lambda name: int(name == "Warp"))
    monkeypatch.setattr("fovtransforms.datasets.loading.policies.OPERATIONS", codes)
    data = pack_as(format, targets, tmp_path / "out", short_side=80)
    fields = ["boxes", "id", "recorded_fixations"]
    options = {"size": 64, "preset": preset, "augmentation": augmentation, "fields": fields}
    images, _, boxes, ids, fixations = read_all(data, train=True, **options)
    assert (boxes.shape, fixations.shape) == ((80, 1, 4), (80, 2, 2))
    assert boxes[ids == 0].isnan().all()
    assert fixations[ids % 2 == 0, 1].isnan().all()
    whole = (boxes[:, 0] > 0).all(1) & (boxes[:, 0] < 64).all(1)
    assert whole.sum() > 50
    for image, box, point in zip(images[whole], boxes[whole, 0], fixations[whole, 0], strict=True):
        bright = (image[0] > 127).nonzero().flip(1) + 0.5
        torch.testing.assert_close(bright.mean(0), point, rtol=0, atol=1)
        hull = torch.cat([bright.amin(0) - 0.5, bright.amax(0) + 0.5])
        torch.testing.assert_close(hull, box, rtol=0, atol=2)


def test_padded_fixations_are_fit_for_a_transform(targets, read_all, device):
    fields = ["fixations", "recorded_fixations"]
    images, _, points, recorded = read_all(targets, size=(24, 32), fields=fields, device=device)
    assert points[0].tolist() == [[16, 12]] * 2
    assert torch.equal(points[1::2], recorded[1::2])
    assert torch.equal(points[2::2], recorded[2::2, [0, 0]])
    # In float64, as on a GPU, a NaN point is not refused.
    assert functional.rblur(images[:, None].double(), points).isfinite().all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a/001.jpg": {}}', "a/001.jpg.*no image"),
        ('{"a/000.jpg": {"boxes": [1, 2, 3, 4]}}', "a/000.jpg.*lists of 4"),
        ('{"a/000.jpg": {"boxes": [[9, 9, 3, 4]]}}', "x0 <= x1"),
        ('{"a/000.jpg": {"fixations": [[1, NaN]]}}', "finite"),
        ('{"a/000.jpg": {"boxes": [[1, 2, 3, 4]], "size": [0, 9]}}', "annotations.json.*above 0"),
        ('{"a/000.jpg": {"boxes": [[1, 2, 3, 4]], "size": 9}}', "annotations.json.*width, height"),
        ('{"a/000.jpg": {"boxes": [[0, 0, 1, 1]], "Size": [1, 1]}}', "'Size' is not one of"),
        ('{"a/000.jpg": {"boxes": [[1, 2, 3, 4]]}, "a/000.jpg": {}}', "000.jpg' is given more"),
        ('{"a/000.jpg": [[1, 2, 3, 4]]}', "must be an object"),
        ("[]", "must be one object"),
        ("{", "annotations.json"),
    ],
)
def test_bad_annotations_are_named(tmp_path, write_classes, read_all, text, message):
    write_classes(tmp_path, {"a": 1})
    (tmp_path / "annotations.json").write_text(text)
    with pytest.raises(DataError, match=message):
        read_all(tmp_path, fields=["boxes"])
