"""Mistakes that would otherwise pass in silence."""

import warnings

import pytest
import torch
from support.catalogue import FACTORIES, photographs
from torch import func
from torchvision import tv_tensors

import fovtransforms as fov
from fovtransforms import functional as F

IMAGES = photographs(4, size=(32, 48))
BLURS = {
    "function": lambda points: F.rblur(IMAGES, points, quantize=False),
    "transform": lambda points: fov.RBlur(noise_std=0, viewing_distance=0).at(IMAGES, points),
}


@pytest.mark.parametrize("blur", BLURS.values(), ids=BLURS)
def test_r_blur_refuses_to_lose_a_fixations_gradient(blur):
    points = torch.tensor([[10.3, 20.7]], requires_grad=True)
    for differentiate in (lambda f: f, func.grad, func.jacfwd):
        with pytest.raises(ValueError, match=r"fixations require a gradient.*detach"):
            differentiate(lambda x: blur(x).sum())(points)
    with pytest.raises(RuntimeError, match="argument 2 of rblur requires a gradient"):
        func.grad(lambda x: func.vmap(blur)(x).sum())(points)
    with torch.no_grad():
        assert torch.equal(blur(points), blur(points.detach()))


def test_a_scripted_r_blur_refuses_too():
    with pytest.raises(torch.jit.Error, match="fixations require a gradient"):
        torch.jit.script(fov.RBlur())(IMAGES, torch.ones(2, requires_grad=True))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: F.rwarp(IMAGES, x[:2], "nearest"),
        lambda x: F.glimpse(IMAGES, x, 8),
        lambda x: fov.GlimpseCrop(8).at(IMAGES, x[:2]),
        lambda x: F.composite(IMAGES, IMAGES[:, 0] > 0.5, IMAGES, x[None, :2], parts=1),
        lambda x: F.composite(IMAGES, IMAGES[:, 0] * x[0], IMAGES, torch.zeros(1, 2), parts=1),
    ],
)
def test_no_other_transform_loses_one(use):
    with pytest.raises((ValueError, RuntimeError), match=r"requires? a gradient"):
        use(torch.tensor([1.0, 2, 9, 9], requires_grad=True)).sum().backward()


@pytest.mark.parametrize("name", FACTORIES)
@pytest.mark.parametrize("shape", [(4, 5, 2), (4, 2, 5), (4, 9, 4), (4, 1, 7, 2), (4, 32, 48)])
def test_points_boxes_and_masks_are_never_taken_for_the_image(name, shape):
    with pytest.raises(TypeError, match=r"in place of the one of shape \[4, 3, 32, 48\]"):
        FACTORIES[name]()({"other": torch.rand(shape), "image": IMAGES})


def test_points_pass_beside_an_image_that_is_first_or_typed():
    points = torch.rand(4, 5, 2)
    for sample in (
        {"image": IMAGES, "points": points},
        {"points": points, "image": tv_tensors.Image(IMAGES)},
    ):
        result = fov.RBlur()(sample)
        assert result["points"] is points
        assert not torch.equal(result["image"], IMAGES)


@pytest.mark.parametrize("make", [fov.RBlur, fov.GaussianNoise, fov.Grey])
@pytest.mark.parametrize(
    ("images", "message"),
    [
        (255 * IMAGES, "run to 255"),
        ((IMAGES / 3 - 0.45) / 0.225, "normalised"),
    ],
)
def test_images_outside_the_range_are_pointed_out_once(make, images, message):
    transform = make()
    with pytest.warns(UserWarning, match=message) as caught:
        transform(images), transform(images)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "images", [IMAGES + torch.randn_like(IMAGES), (255 * IMAGES).byte(), IMAGES.to("meta")]
)
def test_noisy_images_and_other_devices_are_left_alone(images):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fov.RBlur()(images)
