import math

import pytest
import torch
from PIL import ImageColor
from support.active_models import blobs, small_falcon

from fovtransforms import functional as F
from fovtransforms.evaluation.fixation_maps import (
    FixationMaps,
    count_fixations,
    draw_fixation_map,
    fixation_maps,
)


@torch.no_grad()
def test_each_point_has_the_label_of_its_own_glimpse(device):
    model, images = small_falcon().to(device), blobs(4, 26, 26).to(device)
    model.ventral = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    truth = torch.tensor([0, 1, 2, 0])
    maps, found = fixation_maps(model, images, truth), model.predict(images).search
    assert maps.points[[0, 1, 7]].tolist() == [[2, 2], [6, 2], [2, 6]]
    assert torch.equal(maps.potential, found.survived)
    assert maps.right.any()
    assert maps.wrong.any()
    for image, point in maps.potential.nonzero().tolist():
        box = found.boxes[image, point]
        confidence, label = F.glimpse(images[image], box, 12).mean((1, 2)).softmax(0).max(0)
        assert torch.equal(maps.glimpses[image, point], box)
        assert maps.labels[image, point] == label
        assert maps.right[image, point] == (label.item() == truth[image].item())
        torch.testing.assert_close(maps.confidences[image, point], confidence)
    assert (maps.labels[~maps.potential] == -1).all()
    assert maps.glimpses[~maps.potential].isnan().all()


def test_oblong_images_keep_every_survivor():
    maps = fixation_maps(small_falcon(), blobs(3, 23, 41), torch.zeros(3, dtype=torch.int64))
    assert maps.points[0].tolist() == pytest.approx([2 * 41 / 26, 2 * 23 / 26])
    assert maps.potential.any()
    assert torch.equal(maps.labels >= 0, maps.potential)


def test_the_fallback_is_no_point():
    model, images = small_falcon(switch=100), blobs(2, 26, 26)
    counts = count_fixations(fixation_maps(model, images, model(images).argmax(1)))
    assert counts == (2, 49, 0, 0, 0)
    assert math.isnan(counts.precision)


def by_fates(*fates):
    """Maps of four points, each of which is dropped (-), right (r) or wrong (w)."""
    points = torch.tensor([[5.0, 5], [15, 5], [5, 15], [15, 15]])
    potential = torch.tensor([[fate != "-" for fate in row] for row in fates])
    right = torch.tensor([[fate == "r" for fate in row] for row in fates])
    glimpses = torch.tensor([10.0, 0, 20, 10]).expand(len(fates), 4, 4)
    return FixationMaps(points, potential, right, glimpses, right.long(), right.float())


def test_precision_pools_points_and_not_images():
    counts = count_fixations(iter([by_fates("r---", "----", "rwww"), by_fates("----")]))
    assert counts == (4, 4, 5 / 4, 2 / 4, 3 / 4)
    assert counts.precision == 2 / 5


@pytest.mark.parametrize(
    ("stage", "names"),
    [
        ("all", "red red red"),
        ("potential", "red blue blue"),
        ("evaluated", "red lime magenta"),
    ],
)
def test_points_have_the_papers_colours(stage, names):
    images, maps = torch.zeros(2, 3, 20, 20), by_fates("----", "-rw-")
    picture = draw_fixation_map(images, maps, 1, stage, glimpses=[1], side=200)
    for place, name in zip([(50, 50), (150, 50), (50, 150)], names.split(), strict=True):
        assert [v > 127 for v in picture.getpixel(place)] == [
            v > 0 for v in ImageColor.getrgb(name)
        ]
    assert picture.getpixel((100, 10)) == picture.getpixel((150, 50))  # the glimpse's edge
    with pytest.raises(ValueError, match="no final glimpse"):
        draw_fixation_map(images, maps, 1, stage, glimpses=[0])
