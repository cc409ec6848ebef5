import collections

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import transforms
from torchvision.transforms import autoaugment, v2

from fovtransforms.datasets import make_loader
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
