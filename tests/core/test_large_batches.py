"""CUDA takes a batch in parts, when its scratch is over the budget or a grid cannot count it."""

import pytest
import torch
from support.strategies import random

from fovtransforms import functional as F

# Each takes images and, for each of them, two numbers from 0 to 1.
CALLS = {
    "foveate": lambda images, at: F.foveate(images, at * images.size(-1), strength=3),
    "log_polar": lambda images, at: F.log_polar(images, at * images.size(-1), (5, 6)),
    "cortical_warp": lambda images, at: F.cortical_warp(images, at * images.size(-1), 4),
    "cortical_crops": lambda images, at: F.cortical_crops(images, at.detach() * 9, [3, 9], 3),
    "glimpse": lambda images, at: F.glimpse(
        images, torch.cat([at, at + 7], -1).detach(), 3, antialias=True
    ),
}


def with_gradients(call, images, places):
    images, places = images.clone().requires_grad_(), places.clone().requires_grad_()
    result = call(images, places)
    result.square().sum().backward()
    return [value for value in (result.detach(), images.grad, places.grad) if value is not None]


def assert_repeats(call, images, places, times, device):
    """A batch that is repeated on `device` gives the CPU's results, repeated."""

    def repeated(values):
        return values.repeat(times, *[1] * (values.dim() - 1))

    expected = with_gradients(call, images, places)
    found = with_gradients(call, repeated(images).to(device), repeated(places).to(device))
    for values, few in zip(found, expected, strict=True):
        atol = 1e-3 * few.abs().max().item()
        torch.testing.assert_close(values.cpu(), repeated(few), atol=atol, rtol=0)


@pytest.mark.parametrize("name", CALLS)
def test_more_images_than_a_grid_has_rows(gpu, name):
    assert_repeats(CALLS[name], random(7, 3, 9, 9), random(7, 2), 9400, gpu)


@pytest.mark.parametrize("name", ["foveate", "log_polar"])
def test_more_scratch_than_the_budget(gpu, name):
    assert_repeats(CALLS[name], random(7, 3, 500, 500), random(7, 2), 25, gpu)


def test_views_share_mipmaps_beyond_the_budget(gpu):
    def views(images, places):
        return CALLS["log_polar"](images[:, None], places)

    assert_repeats(views, random(7, 3, 500, 500), random(7, 3, 2), 25, gpu)
