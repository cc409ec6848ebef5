import collections
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import transforms
from torchvision.transforms import autoaugment, v2

from fovtransforms import functional
from fovtransforms.datasets import DataError, make_loader
from fovtransforms.datasets.loading.policies import make_policy

POLICIES = {
    "randaugment": transforms.RandAugment(magnitude=15),
    "autoaugment": transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10),
}


def assorted_images(height, width):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(0, 256, (4, 3, height, width), dtype=torch.uint8, generator=generator)
    images[1] = images[1] // 4 + 60
    images[2, 0] = 77
    images[3] = 255
    return images


@pytest.mark.parametrize(
    ("name", "size"),
    [("randaugment", (224, 224)), ("randaugment", (9, 50)), ("autoaugment", (32, 32))],
)
def test_operations_match_torchvision(name, size):
    images, policy = assorted_images(*size), make_policy(name, size)
    identity = policy.operations.index(("Identity", 0))
    for index, operation in enumerate(policy.operations):
        expected = autoaugment._apply_op(images, *operation, v2.InterpolationMode.NEAREST, None)
        difference = (
            policy.apply(images, np.array([[index, identity]] * 4)).int() - expected
        ).abs()
        # Here torchvision's two versions round differently from each other.
        rounds = operation.name in ("Color", "Contrast", "Sharpness", "AutoContrast")
        assert difference.max() <= rounds, operation
    assert torch.equal(images, assorted_images(*size))


@pytest.mark.parametrize("name", POLICIES)
def test_policies_draw_as_torchvision_does(name, monkeypatch):
    def key(name, magnitude):
        return name, round(magnitude, 3)

    expected, count = collections.Counter(), 3000
    monkeypatch.setattr(
        autoaugment, "_apply_op", lambda x, *op, **_: expected.update([key(*op)]) or x
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for _ in range(count):
            POLICIES[name](torch.zeros(3, 32, 32, dtype=torch.uint8))
    policy = make_policy(name, (32, 32))
    pairs = policy.draw((np.arange(count) + 0.5) / count)
    drawn = collections.Counter(key(*policy.operations[index]) for index in pairs.ravel())
    del expected["Identity", 0], drawn["Identity", 0]
    assert drawn.keys() == expected.keys()
    for operation, times in drawn.items():
        assert abs(expected[operation] - times) < 4 * times**0.5 + 3, operation


def test_a_batch_is_augmented_in_a_few_operators(device):
    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            called.append(operator)
            return operator(*arguments, **options or {})

    policy, called = make_policy("randaugment", (32, 32)), []
    images = assorted_images(32, 32).repeat(25, 1, 1, 1)
    pairs, on_device = policy.draw(np.random.default_rng(0).random(100)), images.to(device)
    with Counting():
        augmented = policy.apply(on_device, pairs)
    assert len(called) <= 20
    assert torch.equal(augmented.cpu(), policy.apply(images, pairs))


def test_the_device_augments_as_the_workers_do(animals, read_all):
    on_device, in_workers, plain = (
        read_all(animals, train=True, **options)[0]
        for options in ({"augment_on_device": True}, {}, {"augmentation": "crop-flip"})
    )
    assert torch.equal(on_device, in_workers)
    assert not torch.equal(on_device, plain)


@pytest.mark.parametrize(("augmentation", "pad"), [("crop-flip", 0), ("autoaugment", 4)])
def test_random_crops_cover_every_offset_and_flip(tmp_path, monkeypatch, augmentation, pad):
    monkeypatch.setattr("fovtransforms.datasets.loading.factory.make_policy", lambda *_: None)
    pixels = assorted_images(8, 8)[0, :, :6, : 6 if pad else 8]
    (tmp_path / "a").mkdir()
    v2.functional.to_pil_image(pixels).save(tmp_path / "a/0.png")
    padded = v2.functional.pad(pixels, [pad], padding_mode="reflect")
    windows = padded.unfold(1, 6, 1).unfold(2, 6, 1).flatten(1, 2).transpose(0, 1)
    expected = {image.numpy().tobytes() for image in torch.cat([windows, windows.flip(-1)])}
    samples = make_loader(tmp_path, batch_size=1, train=False).samples.select(np.zeros(2000, int))
    [(images, _)] = make_loader(
        samples, batch_size=2000, train=True, size=6, workers=0, augmentation=augmentation
    )
    assert {image.numpy().tobytes() for image in images} == expected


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
