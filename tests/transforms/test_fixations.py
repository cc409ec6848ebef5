"""How the transforms that fixate choose their point."""

import pytest
import torch
from support.catalogue import photographs, seeded
from torchvision import tv_tensors
from torchvision.transforms import v2

import fovtransforms as fov
from fovtransforms import functional as F

FIXATING = [
    lambda fixation: fov.RBlur(fixation, 0, noise_seed=1),
    fov.RWarp,
    lambda fixation: fov.GlimpseCrop(7, 9, fixation),
    lambda fixation: fov.LogPolar(8, fixation),
    lambda fixation: fov.CorticalWarp(8, fixation),
    lambda fixation: fov.CorticalCrops([4, 8], 4, fixation),
]


def key_points(points):
    return tv_tensors.KeyPoints(points, canvas_size=(26, 32))


@pytest.mark.parametrize("make", FIXATING)
def test_every_way_to_name_a_point_agrees(make):
    images, point = photographs(2), torch.tensor([16.0, 13.0])
    expected, scripted = make("center")(images), torch.jit.script(make("random"))
    for result in (
        make((16, 13))(images),
        make("random").at(images, point),
        make("keypoints").at(tv_tensors.Video(images), (16, 13)),
        make("keypoints")(images, key_points([[15.5, 12.5]] * 2))[0],
        make("random").at(images, key_points([[15.5, 12.5]])),
        scripted(images, point),
        scripted.at(images, point),
    ):
        assert torch.equal(result, expected)


@pytest.mark.parametrize("make", FIXATING)
def test_views_and_frames_take_their_own_fixations(make):
    images, points = photographs(2), torch.rand(2, 3, 2) * 26
    views = make("random").at(images[:, None], points)
    assert torch.equal(views[1, 2], make(points[1, 2])(images[1]))
    video = tv_tensors.Video(images[:1].expand(3, -1, -1, -1))
    torch.testing.assert_close(
        make("keypoints")(video, key_points(points[0] - 0.5))[0].data, views[0]
    )


def test_a_key_point_follows_a_flip():
    image, point, blur = photographs(), key_points([[5, 7]]), fov.RBlur("keypoints", 0, 0)
    flipped = v2.Compose([v2.RandomHorizontalFlip(1), blur])(image, point)[0]
    torch.testing.assert_close(flipped.flip(-1), blur(image, point)[0])


def test_random_fixations_cover_the_pixels_evenly():
    points = fov.RBlur().draw([30000, 3, 4, 6], torch.device("cpu"))["fixations"]
    found, counts = points.unique(dim=0, return_counts=True)
    assert found.tolist() == [[x, y] for x in range(6) for y in range(4)]
    assert (counts - 1250).abs().max() < 150


@pytest.mark.parametrize(("side", "choices"), [(224, 5), (32, 4)])
def test_random_viewing_distances_are_the_papers(side, choices):
    image = torch.rand(1, 2, side)
    results = fov.RBlur((0, 0), noise_std=0)(image.expand(2000, -1, -1, -1))
    expected = F.rblur(image, (0, 0), torch.arange(choices))
    counts = (results[:, None] == expected).flatten(2).all(-1).sum(0)
    assert counts.sum() == 2000
    assert (counts - 2000 / choices).abs().max() < 80


def test_views_of_one_image_share_its_noise():
    views = seeded(fov.RBlur().at, photographs(2)[:, None], torch.full((2, 3, 2), 9.0))
    assert len(views.flatten(0, 1).unique(dim=0)) == 2
