import numpy as np
import pytest
import torch
from PIL import Image
from support.evaluation_toys import run
from torch import nn

from fovtransforms import models
from fovtransforms._utils.imagenet import imagenet_a_classes
from fovtransforms.datasets import DataError, imagenet_classes
from fovtransforms.evaluation import Protocol, report
from fovtransforms.evaluation.engine.class_subsets import ImageNetAMask

# Stingray, goldfinch and acorn: their ImageNet indices, by the channel that their images light.
FOLDERS = {"n01498041": 6, "n01531178": 11, "n12267677": 988}
MASKED = Protocol(class_subset="imagenet-a")


def write(root, classes):
    for index, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        colour = tuple(255 * np.eye(3, dtype=int)[index % 3])
        Image.new("RGB", (16, 16), colour).save(root / name / "0.01_a b _ c_0.8.png")
    (root / "README.txt").write_text("As in the published archive.")
    return root


class Knowing(nn.Module):
    """Has 1,000 unnamed outputs, and is always right unless `tench`, not in the set, outbids it."""

    size = 16

    def __init__(self, tench=0.0):
        super().__init__()
        self.tench = tench

    def forward(self, images):
        logits = images.new_zeros(len(images), 1000)
        logits[:, list(FOLDERS.values())], logits[:, 0] = images.mean((2, 3)), self.tench
        return logits


def test_the_classes_are_the_published_ones():
    indices = [imagenet_classes().index(name) for name in imagenet_a_classes()]
    assert (len(indices), sum(indices)) == (200, 102_178)
    assert indices[:4] + indices[-2:] == [6, 11, 13, 15, 987, 988]


@pytest.mark.parametrize("tench", [0, 9])
def test_a_model_that_is_always_right_scores_100_on_three_folders(tench, tmp_path, device):
    result = run(
        Knowing(tench), write(tmp_path / "three", FOLDERS), MASKED, tmp_path, device=device
    )
    assert result.accuracy().value == 1
    assert result.records["prediction"].tolist() == list(FOLDERS.values())
    assert "ImageNet-A's classes" in report([result])


def test_the_mask_is_on_by_default_for_imagenet_a_alone(tmp_path):
    def subset(data, protocol):
        result = run(Knowing(9), data, protocol, tmp_path / "out")
        assert (result.records["prediction"] == 0).all() != (result.protocol == MASKED)
        return result.protocol.class_subset

    named = write(tmp_path / "ImageNet-A", FOLDERS)
    assert subset(named, Protocol()) == "imagenet-a"
    assert subset(write(tmp_path / "whole", imagenet_a_classes()), Protocol()) == "imagenet-a"
    assert subset(write(tmp_path / "other", FOLDERS), Protocol()) is None
    assert subset(named, Protocol(class_subset="all")) == "all"
    with pytest.raises(DataError, match="n01440764, which ImageNet-A has not"):
        run(Knowing(), write(tmp_path / "tench", ["n01440764"]), MASKED, tmp_path)


def test_falcon_ranks_its_boxes_by_the_masked_logits():
    class Ventral(nn.Module):
        def forward(self, crops):
            # The brightest crop is surest of a tench, and the darkest of a goldfinch.
            light, logits = crops.mean((1, 2, 3)), crops.new_zeros(len(crops), 1000)
            logits[:, 0], logits[:, 11] = 10 * light, 5 - 5 * light
            return logits

    shape = {"size": 40, "cell": 10, "glimpse_size": 8, "ventral_size": 8, "steps": 1}
    model = models.Falcon(Ventral(), layers="4", width=4, threshold=1, **shape).eval()
    model.trained.fill_(True)
    image = torch.linspace(0, 1, 40).expand(1, 3, 40, 40)
    assert model.predict(image).points[0, 0, 0] > 20
    ImageNetAMask().steer(model)
    seen = model.predict(image)
    assert seen.points[0, 0, 0] < 20
    assert (seen.labels == 11).all()


def test_gfnet_predicts_among_them_at_every_step():
    model = models.GFNet(encoder="4,M", patch_size=8, width=8, size=16).eval()
    model.trained.fill_(True)
    model.classifier.fc.bias.data[0] = 99
    ImageNetAMask().steer(model)
    seen = model.predict(torch.rand(2, 3, 16, 16))
    assert (seen.labels != 0).all()
    assert seen.logits.isfinite().sum(1).tolist() == [200, 200]
