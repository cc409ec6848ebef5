import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies
from support.strategies import DTYPES, assert_adjoint, assert_matches, random

from fovtransforms import core
from fovtransforms import functional as F

WARPS = pytest.mark.parametrize("warp", [F.log_polar, F.cortical_warp])
SIZES = st.tuples(st.integers(1, 36), st.integers(1, 36))
# Polar or not, the radius, and the fovea.
GEOMETRIES = st.tuples(
    st.booleans(), st.sampled_from([None, 3.0, 20.0, 400.0]), st.sampled_from([None, 1.0, 30.0])
)
FEW = settings(max_examples=settings().max_examples // 2)  # each example has many levels
ops = torch.ops.fovtransforms


def ramps(height, width):
    """Each pixel holds its own centre, as (x, y)."""
    return core.log_geometry.pixel_centres(height, width, torch.empty(0)).movedim(-1, 0)


@FEW
@given(
    data=st.data(), size=SIZES, geometry=GEOMETRIES, antialias=st.sampled_from([True, True, False])
)
def test_kernels_equal_the_twin(backend, data, size, geometry, antialias):
    images = data.draw(strategies.images(backend.device, DTYPES))
    fixations = data.draw(strategies.fixations(images)) + 1 / 64  # off the kinks between pixels
    arguments = images, fixations, *size, *geometry, False, antialias
    result = ops.log_warp(*arguments)
    # float32 places a point to about 1e-7 of its distance, and noise has a slope near 1.
    assert_matches(
        result, core.log_warp.twin(*arguments), 20 if images.dtype == torch.float32 else 1
    )

    gradients = random(*result.shape).to(images.device)
    arguments = gradients, images, fixations, *geometry, False, antialias
    expected = ops.log_warp_adjoint_twin(*arguments)
    torch.testing.assert_close(ops.log_warp_adjoint(*arguments), expected, atol=1e-3, rtol=1e-4)

    arguments = gradients.to(images.dtype), images, fixations, *geometry, antialias
    errors = (ops.log_warp_slopes(*arguments) - ops.log_warp_slopes_twin(*arguments)).abs()
    assert (errors > 1e-3).sum() <= 1 + errors.numel() // 500  # a point may round across a kink


@WARPS
@pytest.mark.parametrize("radius", [None, 12.0])
def test_views_of_one_image_equal_separate_calls(backend, warp, radius):
    images = random(2, 3, 150, 170).to(backend.device)
    fixations = (random(2, 2, 2) * 160).to(backend.device)
    views = warp(images[:, None], fixations, 9, radius)
    torch.testing.assert_close(views, warp(images[:, None].double(), fixations, 9, radius).float())


@WARPS
def test_threads_change_nothing(warp):
    image, threads = random(3, 700, 900).requires_grad_(), torch.get_num_threads()
    found = []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            view = warp(image, (300, 500), 200)
            found.append([view, torch.autograd.grad(view, image, view.detach())[0]])
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*found, atol=0, rtol=0)


@pytest.mark.parametrize(("angles", "rings", "radius"), [(64, 64, 190), (45, 100, 77.5)])
def test_positions_are_opencvs(backend, angles, rings, radius):
    image, (x, y) = ramps(400, 420), (210.3, 200.6)
    flags = cv2.WARP_POLAR_LOG | cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
    expected = [
        cv2.warpPolar(
            plane.contiguous().numpy(), (rings, angles), (x - 0.5, y - 0.5), radius, flags
        )
        for plane in image
    ]
    result = F.log_polar(image.to(backend.device), (x, y), (angles, rings), radius - 1, 1, False)
    # OpenCV 4 interpolates at whole 32nds of a pixel.
    atol = 1 / 60 if cv2.__version__.startswith("4") else 2e-4
    np.testing.assert_allclose(result.cpu(), np.stack(expected), atol=atol, rtol=0)


@pytest.mark.parametrize("antialias", [False, True])
def test_cortical_positions_follow_the_magnification(antialias):
    view = F.cortical_warp(ramps(900, 900), (450, 440), 64, 100, 8, antialias)
    offsets = ramps(64, 64) - 32
    distances = offsets.norm(dim=0)
    eccentricities = 8 * ((1 + 100 / 8) ** (distances / 32) - 1)
    expected = torch.tensor([450, 440])[:, None, None] + offsets / distances * eccentricities
    torch.testing.assert_close(view, expected, atol=1e-3, rtol=0)


@WARPS
@pytest.mark.parametrize("size", [64, 224])
@pytest.mark.parametrize(
    ("height", "width", "side"),
    [*[(1080, 1920, side) for side in (1, 2, 3, 4)], (224, 224, 1), (300, 260, 1), (448, 448, 1)],
)
def test_fine_checks_fade_from_the_outer_third_of_the_rings(warp, size, height, width, side):
    y, x = torch.meshgrid(torch.arange(height) // side, torch.arange(width) // side, indexing="ij")
    checks, places = ((x + y) % 2).float()[None], ramps(size, size) / size
    fixation = width / 2 + 0.3, height / 2 + 0.2
    rings = places[0] if warp is F.log_polar else (2 * places - 1).norm(dim=0)
    outer = (rings > 2 / 3) & (warp(torch.ones_like(checks), fixation, size)[0] > 0.9999)
    assert outer.sum() > size**2 / 10

    def contrast(**options):
        return 2 * (warp(checks, fixation, size, **options)[0][outer] - 0.5).abs().max()

    assert contrast() < 0.02
    assert contrast(antialias=False) > 0.9


def test_the_blur_is_half_a_step():
    # A blur adds its variance to a parabola. The mean over a ring evens out the mipmap's grid.
    offsets = (ramps(1200, 1200).double() - 600.3).square().sum(0, keepdim=True) / 2
    view = F.log_polar(offsets, (600.3, 600.3), (200, 40), 400, 20)[0]
    growth = math.log(21) / 40
    radii = 20 * torch.expm1(growth * torch.arange(40.0).double())
    steps = (radii + 20) * growth
    variances = view.mean(0) - radii**2 / 2 - 1 / 6  # less that of bilinear interpolation
    torch.testing.assert_close(variances[10:], (steps[10:] ** 2 - 1) / 4, atol=0, rtol=0.06)


@FEW
@given(
    data=st.data(),
    size=SIZES,
    polar=st.booleans(),
    sampling=st.sampled_from(["bilinear", "nearest"]),
)
def test_gradient_is_the_adjoint(backend, data, size, polar, sampling):
    images = data.draw(strategies.images(backend.device))
    fixations, warp = (
        data.draw(strategies.fixations(images)),
        F.log_polar if polar else F.cortical_warp,
    )
    assert_adjoint(lambda x: warp(x, fixations, size, sampling=sampling), images)


@WARPS
def test_gradients_match_finite_differences(warp):
    image = random(2, 7, 9).double().requires_grad_()
    fixation = torch.tensor([4.13, 3.29], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, f: warp(x, f, 4), (image, fixation), fast_mode=True)
    assert torch.autograd.gradgradcheck(
        lambda x: warp(x, fixation.detach(), 4), image, fast_mode=True
    )


@WARPS
def test_gradient_descent_finds_the_fixation_from_a_pixels_centre(warp, device):
    image = torch.nn.functional.interpolate(random(1, 3, 9, 12), (180, 240), mode="bicubic").to(
        device
    )
    target = warp(image, (131.3, 80.8), 48)
    fixation = torch.tensor([120.5, 90.5], device=device, requires_grad=True)
    optimizer = torch.optim.Rprop([fixation], lr=1)
    for _ in range(60):
        optimizer.zero_grad()
        (warp(image, fixation, 48) - target).square().mean().backward()
        optimizer.step()
    assert fixation.tolist() == pytest.approx([131.3, 80.8], abs=0.01)


@WARPS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_huge_fixations_see_black(backend, warp, dtype):
    images = random(3, 20, 20).to(backend.device, dtype).requires_grad_()
    fixations = torch.tensor([[-3e38, 5], [1e9, 1e9], [4, -1e5]], requires_grad=True)
    result = warp(images, fixations, 8)
    result.sum().backward()
    assert not result.any()
    assert not images.grad.any()
    assert not fixations.grad.any()


@WARPS
@pytest.mark.parametrize(
    ("size", "radius", "fovea"), [((2, 300), 1e6, 1e-3), (5, 1e-3, 1e6), (1, 1e6, 1e6)]
)
def test_huge_and_tiny_geometries_stay_finite(backend, warp, size, radius, fovea):
    image = random(3, 20, 33).to(backend.device)
    expected = warp(image.double(), (9, 7), size, radius, fovea)
    torch.testing.assert_close(warp(image, (9, 7), size, radius, fovea), expected.float())


@WARPS
@pytest.mark.parametrize("bad", [math.nan, -math.inf])
def test_bad_fixations_raise_or_spoil_their_own_view(backend, warp, bad):
    images, fixations = random(2, 3, 9, 9).to(backend.device), [[4, bad], [4, 4]]
    results = [warp(images.double(), fixations, 5)]
    if backend.reads_values:
        with pytest.raises(ValueError, match="fixations must be finite"):
            warp(images, fixations, 5)
    else:
        results.append(warp(images, fixations, 5))
    for result in results:
        assert result.isnan().flatten(1).sum(1).tolist() == [3 * 5 * 5, 0]


@pytest.mark.parametrize(
    "warp", [F.rwarp, lambda x, f: F.log_polar(x, f, 7), lambda x, f: F.cortical_warp(x, f, 7)]
)
def test_torch_func_gives_the_fixations_gradient_even_on_a_pixels_centre(warp):
    image, fixations = random(3, 20, 24).double(), torch.tensor([[9.5, 11.5], [3.3, 7.1]]).double()

    def loss(fixation):
        return warp(image, fixation).square().sum()

    (expected,) = torch.autograd.grad(loss(fixations.requires_grad_()), fixations)
    for derivative in (torch.func.grad, torch.func.jacfwd):
        torch.testing.assert_close(torch.func.vmap(derivative(loss))(fixations), expected)
