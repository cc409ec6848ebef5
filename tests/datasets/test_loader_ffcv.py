import pytest
import torch
from support.batches import assert_same
from torchvision.transforms.v2.functional import to_pil_image

from fovtransforms.datasets import DataError, make_ffcv_loader, make_loader, open_samples

pytest.importorskip("ffcv")


@pytest.fixture(scope="module")
def file(tmp_path_factory, animals, pack_as):
    return pack_as("ffcv", animals, tmp_path_factory.mktemp("ffcv") / "animals.ffcv")


def test_ffcv_gives_our_samples_and_operations_and_resumes(tmp_path, pack_as):
    """Square images leave FFCV no crop to draw, so its batches must be ours."""
    for number, image in enumerate(torch.randint(256, (21, 3, 16, 16), dtype=torch.uint8)):
        (folder := tmp_path / "in" / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        to_pil_image(image).save(folder / f"{number}.png")
    file = pack_as("ffcv", tmp_path / "in", tmp_path / "out.ffcv")
    samples = open_samples(file).select(slice(2, None)).with_classes(["c", "b", "a"])
    options = {"batch_size": 4, "size": 16, "augmentation": "autoaugment", "seed": 3}
    theirs = make_ffcv_loader(samples, workers=1, **options)
    ours = make_loader(samples, train=True, workers=0, **options)
    for epoch, step in [(0, 0), (1, 3), (1, 4), (2, 0)]:
        theirs.set_epoch(epoch, step)
        ours.set_epoch(epoch, step)
        assert_same(theirs, ours)


@pytest.mark.slow
@pytest.mark.parametrize("augmentation", ["none", "resized-crop"])
def test_ffcv_crops_oblongs(file, augmentation):
    options = {"batch_size": 37, "size": (12, 18), "augmentation": augmentation, "workers": 0}
    [(theirs, labels)] = make_ffcv_loader(file, **options)
    [(ours, expected)] = make_loader(file, train=True, **options)
    assert torch.equal(labels, expected)
    assert theirs.shape == ours.shape
    if augmentation == "none":
        assert (theirs.float() - ours).abs().mean() < 8  # The windows differ by under a pixel.


def test_other_formats_are_refused(animals):
    with pytest.raises(DataError, match="not an FFCV file"):
        make_ffcv_loader(animals, batch_size=4)
