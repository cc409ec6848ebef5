"""`torch.func` and forward mode through every transform, against ordinary autograd."""

import pytest
import torch
from support.catalogue import FACTORIES, OnTensors, photographs, seeded
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

import fovtransforms as fov
from fovtransforms import functional as F

TOLERANCE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(params=FACTORIES)
def transform(request):
    """The transform, with the same draw at every call."""
    module = OnTensors(FACTORIES[request.param]())
    return lambda images: seeded(module, images)


def gradient(function, images):
    leaf = images.clone().requires_grad_()
    return torch.autograd.grad(function(leaf), leaf)[0]


def test_gradients_of_each_sample(transform, device):
    def loss(image):
        return transform(image).square().sum()

    images = photographs(3, device=device)
    expected = torch.stack([gradient(loss, image) for image in images])
    assert_close(func.grad(loss)(images[0]), expected[0], **TOLERANCE)
    assert_close(func.vmap(func.grad(loss), randomness="same")(images), expected, **TOLERANCE)
    mapped = func.vmap(loss, randomness="same")
    assert_close(func.grad(lambda x: mapped(x).sum())(images), expected, **TOLERANCE)


def test_vmap_over_any_dimension_and_nested(transform, device):
    images = photographs(2, 3, device=device)
    expected = torch.stack([transform(column) for column in images.unbind(1)])
    assert_close(func.vmap(transform, 1, randomness="same")(images), expected)
    nested = func.vmap(func.vmap(transform, randomness="same"), randomness="same")
    assert_close(nested(images)[1, 2], transform(images[1, 2]))


def test_jacobians_in_both_modes(transform, device):
    image, directions = photographs(device=device), torch.randn(2, 3, 26, 32, device=device)

    def few_to_few(amounts):
        moved = image + 1e-3 * (amounts[:, None, None, None] * directions).sum(0)
        return 1e2 * transform(moved).square().sum((-2, -1)).flatten()[:3]

    zeros = torch.zeros(2, device=device)
    expected = torch.autograd.functional.jacobian(few_to_few, zeros)
    assert expected.abs().sum() > 0
    assert_close(func.jacrev(few_to_few)(zeros), expected, **TOLERANCE)
    assert_close(func.jacfwd(few_to_few, randomness="same")(zeros), expected, **TOLERANCE)


def test_tangents(transform, device):
    images, tangent = photographs(2, device=device), torch.randn(2, 3, 26, 32, device=device)
    result, pushed = func.jvp(transform, (images,), (tangent,))
    assert_close(result, transform(images), **TOLERANCE)
    weights = torch.randn_like(result)
    pulled = gradient(lambda x: (transform(x) * weights).sum(), images)
    assert_close((pushed * weights).sum(), (pulled * tangent).sum(), atol=1e-2, rtol=1e-4)
    with forward_ad.dual_level():
        dual = transform(forward_ad.make_dual(images, tangent))
        assert_close(forward_ad.unpack_dual(dual).tangent, pushed)


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_second_derivatives(outer, inner):
    image = photographs(size=(9, 8))

    def loss(amount):
        return F.rblur(amount**3 * image, (2, 3), 0).sum()

    amount = torch.tensor(2.0)
    assert_close(outer(inner(loss))(amount), 12 * F.rblur(image, (2, 3), 0).sum())


def test_vmap_over_fixations_and_draws():
    image, points = photographs(), 20 * torch.rand(4, 2)
    for look in (F.rblur, F.rwarp, fov.GlimpseCrop(8).at):
        assert_close(func.vmap(look, (None, 0))(image, points), look(image, points))
    copies = image.expand(4, -1, -1, -1)
    assert len(func.vmap(fov.RBlur(), randomness="different")(copies).unique(dim=0)) == 4


def test_a_fixation_has_the_same_slope_in_every_mode():
    image, point = photographs().double(), torch.tensor([9.3, 11.6]).double()

    def loss(point):
        return F.rwarp(image, point).square().sum()

    assert_close(func.grad(loss)(point), gradient(loss, point))
    assert_close(func.jacfwd(loss)(point), gradient(loss, point))


def test_scripted_transforms_take_part():
    eager, images = fov.RBlur("center", 1, noise_seed=0), photographs(2)
    scripted = torch.jit.script(eager)
    assert_close(func.vmap(scripted)(images), eager(images))
    assert_close(func.jvp(scripted, (images,), (images,)), func.jvp(eager, (images,), (images,)))
