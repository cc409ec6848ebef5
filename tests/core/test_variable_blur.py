import math

import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies
from support.strategies import DTYPES, assert_adjoint, assert_matches, random

from fovtransforms import core
from fovtransforms import functional as F

ops = torch.ops.fovtransforms
LEVEL = 1 / 255


def line_kernel(size, index, sigma):
    """A pixel's sampled Gaussian along one axis, with SciPy's reflection."""
    return scipy.ndimage.gaussian_filter1d(np.eye(size), sigma, 0, mode="mirror", truncate=6)[index]


def defined_kernel(size, y, x, sigma):
    """The weight of every pixel in the result at (y, x)."""
    (height, width), widened = size, max(sigma, 0.6)
    kernel = np.outer(line_kernel(height, y, widened), line_kernel(width, x, widened))
    share = (sigma / widened) ** 2
    kernel *= share
    kernel[y, x] += 1 - share
    return kernel


@st.composite
def sigma_maps(draw, images):
    """Smooth, in blocks or white noise, from mild to beyond the image."""
    height, width = images.shape[-2:]
    batch = draw(st.sampled_from([(), images.shape[:-3]]))
    noise = random(*batch, height, width, seed=draw(st.integers(0, 99)))
    y, x = torch.arange(height)[:, None], torch.arange(width)
    shape = draw(
        st.sampled_from(
            [
                noise**3,
                ((x - width / 3) ** 2 + (y - height / 1.7) ** 2).sqrt() / max(height, width),
                noise[..., y // 21 * 21, x // 13 * 13].round() + 0.013,
                noise[..., :1].expand_as(noise),
            ]
        )
    )
    return (shape * draw(st.sampled_from([1, 3, 11, 250]))).to(images.device)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 90), (37, 28), (97, 110)])
def test_no_image_can_err_by_a_level(device, size):
    """The worst image in [0, 1] errs by half the distance between the kernel and its definition."""
    count = 160
    sigma = torch.logspace(-1, math.log10(3 * max(size)), count)
    places = (random(2, count) * 1.4 - 0.2).clamp(0, 0.999) * torch.tensor(size)[:, None]
    y, x = places.long()
    images = torch.zeros(count, 1, *size, device=device, requires_grad=True)
    F.variable_blur(images, sigma[:, None, None])[range(count), 0, y, x].sum().backward()
    for kernel, *where in zip(
        images.grad.cpu(), y.tolist(), x.tolist(), sigma.tolist(), strict=True
    ):
        assert np.abs(kernel[0].numpy() - defined_kernel(size, *where)).sum() / 2 < LEVEL


def test_each_pixel_takes_its_own_sigma(backend):
    size = 45, 70
    image, sigma = random(3, *size).round(), random(*size, seed=1) ** 2 * 17
    result = F.variable_blur(image.to(backend.device), sigma).cpu().numpy()
    for y, x in [(0, 0), (44, 69), (0, 33), (20, 69), *((i, 3 * i % 70) for i in range(45))]:
        expected = (image.numpy() * defined_kernel(size, y, x, float(sigma[y, x]))).sum((1, 2))
        assert np.abs(result[:, y, x] - expected).max() < LEVEL


@settings(max_examples=8)
@given(data=st.data())
def test_kernels_equal_the_twin(backend, data):
    images = data.draw(strategies.images(backend.device, DTYPES))
    sigma = data.draw(sigma_maps(images)).unsqueeze(-3)
    assert_matches(ops.variable_blur(images, sigma), ops.variable_blur_twin(images, sigma))
    if images.is_floating_point():
        adjoint = ops.variable_blur_adjoint_twin(images, sigma)
        assert_matches(ops.variable_blur_adjoint(images, sigma), adjoint, 4)
        blurred, slopes = ops.variable_blur_with_slopes(images, sigma)
        expected = ops.variable_blur_with_slopes_twin(images, sigma)
        assert_matches(blurred, expected[0])
        assert_matches(slopes, expected[1], 10)


@pytest.mark.parametrize("width", [1, 2, 4, 5, 7, 8, 9, 13, 17, 40])
def test_each_level_equals_its_twin_at_the_borders(backend, width):
    images = random(9, 1, 6, width).to(backend.device)
    sigma = (0.5 * 2 ** (torch.arange(9) / 2)).view(9, 1, 1, 1).to(images).expand_as(images)
    assert_matches(ops.variable_blur(images, sigma), ops.variable_blur_twin(images, sigma))
    expected = ops.variable_blur_adjoint_twin(images, sigma)
    assert_matches(ops.variable_blur_adjoint(images, sigma), expected, 4)


@settings(max_examples=4)
@given(data=st.data())
def test_the_adjoint_identity_holds(backend, data):
    images = data.draw(strategies.images(backend.device))
    sigma = data.draw(sigma_maps(images))
    assert_adjoint(lambda x: F.variable_blur(x, sigma), images)


@settings(max_examples=4)
@given(data=st.data())
def test_zero_changes_nothing(backend, data):
    images = data.draw(strategies.images(backend.device, DTYPES))
    sigma = data.draw(sigma_maps(images))
    sharp = (random(*sigma.shape) < 0.5).to(images.device)
    result = F.variable_blur(images, sigma * ~sharp)
    assert ((result == images) | ~sharp.unsqueeze(-3)).all()


def test_gradients_match_finite_differences(backend):
    images, weights = (random(3, 40, 51, seed=seed).to(backend.device) for seed in (0, 1))
    # Clear of the ends of segments, where the slope may jump by a few per cent.
    segments = torch.randint(-2, 11, (40, 51)) + 0.1 + 0.8 * random(40, 51)
    sigma = (0.6 * 2 ** (segments / 2)).to(backend.device).requires_grad_()
    (F.variable_blur(images, sigma) * weights).sum().backward()
    step = 0.01 * sigma.detach()
    above, below = (F.variable_blur(images, sigma.detach() + way * step) for way in (1, -1))
    expected = ((above - below) * weights).sum(0) / (2 * step)
    torch.testing.assert_close(sigma.grad, expected, atol=2e-4, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_slopes_taken_in_forward_or_in_backward_agree(device, channels):
    images = random(2, 1, channels, 21, 34).to(device).requires_grad_()
    sigma = (random(3, 21, 34, seed=1) * 6).to(device).requires_grad_()
    weights = random(2, 3, channels, 21, 34, seed=2).to(device)

    def gradients(blur):
        return torch.autograd.grad(blur(images, sigma).mul_(weights).sum(), (images, sigma))

    with core.use_twins():
        expected = gradients(F.variable_blur)
    traced = torch.jit.trace(F.variable_blur, (images, sigma))
    for blur in (F.variable_blur, torch.jit.script(F.variable_blur), traced):
        torch.testing.assert_close(gradients(blur), expected, atol=2e-4, rtol=1e-3)


def test_sigmas_gradient_refuses_a_second_derivative():
    sigma = (random(9, 8) * 3).requires_grad_()
    loss = F.variable_blur(random(3, 9, 8), sigma).sum()
    (gradient,) = torch.autograd.grad(loss, sigma, create_graph=True)
    with pytest.raises(RuntimeError, match="cannot be differentiated again"):
        gradient.sum().backward()


def test_gradients_of_the_twin_match_finite_differences():
    images = random(1, 4, 5).double().requires_grad_()
    sigma = (random(4, 5, seed=1).double() * 8 - 2).requires_grad_()
    assert torch.autograd.gradcheck(F.variable_blur, (images, sigma), fast_mode=True)
    with core.use_twins():
        assert torch.autograd.gradgradcheck(F.variable_blur, (images, sigma), fast_mode=True)


def test_the_images_gradient_is_differentiable_in_sigma(device):
    def penalty_gradient(dtype):
        images = random(3, 20, 23).to(device, dtype).requires_grad_()
        sigma = (random(20, 23, seed=1) * 5).to(device, dtype).requires_grad_()
        loss = F.variable_blur(images, sigma).square().sum()
        (gradient,) = torch.autograd.grad(loss, images, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), sigma)[0].float()

    with core.use_twins():
        expected = penalty_gradient(torch.float64)
    torch.testing.assert_close(penalty_gradient(torch.float32), expected, atol=2e-4, rtol=1e-3)


def test_a_huge_sigma_gives_the_mean_and_a_sign_is_ignored(backend):
    images, sigma = random(3, 21, 34).to(backend.device), random(21, 34) * 9
    assert torch.equal(F.variable_blur(images, -sigma), F.variable_blur(images, sigma))
    # Reflection repeats every pixel but those on the edges.
    mean = torch.trapezoid(torch.trapezoid(images))[:, None, None] / (20 * 33)
    for huge in (3e38, -math.inf):
        sigma = torch.tensor(huge, requires_grad=True)
        result = F.variable_blur(images, sigma)
        assert (result - mean).abs().max() < 0.1 * LEVEL
        assert torch.autograd.grad(result.sum(), sigma)[0] == 0


def test_a_bad_sigma_raises_or_spoils_only_its_pixel(backend):
    images, sigma = random(3, 20, 40).to(backend.device), random(20, 40) * 9
    clean = F.variable_blur(images, sigma)
    sigma[7, 38] = clean[:, 7, 38] = math.nan
    twin = F.variable_blur(images.double(), sigma).float()
    torch.testing.assert_close(twin, clean, equal_nan=True)
    if backend.reads_values:
        with pytest.raises(ValueError, match="sigma must not be NaN"):
            F.variable_blur(images, sigma)
    else:
        torch.testing.assert_close(F.variable_blur(images, sigma), clean, equal_nan=True)


def test_a_nan_pixel_spreads_no_further_than_the_blur(backend):
    images, sigma = random(1, 60, 60).to(backend.device), torch.full((60, 60), 30.0)
    images[0, 30, 30], sigma[:, :20], sigma[:, 29] = math.nan, 1.0, 0.0
    result = F.variable_blur(images, sigma)[0]
    assert result[:, :20].isfinite().all()
    assert torch.equal(result[:, 29], images[0, :, 29])


def test_an_infinite_gradient_at_a_sharp_pixel_stays_there(backend):
    gradients, sigma = torch.zeros(2, 1, 40, 40, device=backend.device)
    gradients[0, 20, 20], sigma[0, 20, 21], sigma[0, 20, 22] = math.inf, 9.0, 2.0
    assert (~ops.variable_blur_adjoint(gradients, sigma).isfinite()).sum() == 1


@pytest.mark.parametrize(
    ("sigma", "message"),
    [
        (-1, "not negative"),
        (math.nan, "must be finite"),
        (torch.ones(4), r"sigma\[:, None, None\]"),
        (torch.ones(9, 8), r"\[\.\.\., 8, 9\]"),
        (torch.ones(3, 8, 9), "must broadcast"),
        (torch.ones(4, 1, 8, 9), "ambiguous"),
    ],
)
def test_bad_arguments_are_named(sigma, message):
    with pytest.raises(ValueError, match=message):
        F.variable_blur(torch.rand(4, 3, 8, 9), sigma)


def test_sigma_broadcasts_as_fixations_do(backend):
    images, sigma = random(2, 3, 18, 20).to(backend.device), random(2, 4, 18, 1) * 7
    views = F.variable_blur(images[:, None], sigma)
    assert torch.equal(views[1, 2], F.variable_blur(images[1], sigma[1, 2].repeat(1, 20)))
    uniform = torch.full((18, 20), 3.0)
    assert torch.equal(F.variable_blur(images, 3), F.variable_blur(images, uniform))


@pytest.mark.parametrize("widest", [2.3, 3.3, 4.7, 6.7])
def test_levels_that_few_pixels_need_are_whole_around_them(device, widest):
    images, sigma = random(3, 230, 250).to(device), torch.zeros(230, 250, device=device)
    places = [0, 63, 64, 119, 229], [0, 144, 15, 240, 111]
    sigma[places] = widest
    sparse, dense = F.variable_blur(images, sigma), F.variable_blur(images, widest)
    assert_matches(sparse[:, places[0], places[1]], dense[:, places[0], places[1]])
    assert_adjoint(lambda x: F.variable_blur(x, sigma), images)


@pytest.mark.parametrize("channels", [1, 3])
def test_no_stale_sample_reaches_the_next_image(channels):
    """A level is made only where it counts, so the rest of its memory holds the last image."""
    generator = torch.Generator().manual_seed(0)
    for widest in [2.3, 2.4, 3.3, 4.7] * 6:
        size = torch.randint(1, 260, (2,), generator=generator).tolist()
        images = random(2, channels, *size)
        sigma = torch.full((2, *size), widest)
        sigma[1] *= torch.rand(size, generator=generator) < 5 / math.prod(size)
        images[0] = math.nan
        for operator in (ops.variable_blur, ops.variable_blur_adjoint):
            assert operator(images, sigma[:, None])[1].isfinite().all()
        assert_adjoint(lambda x, sigma=sigma: F.variable_blur(x, sigma[1]), images[1])


def test_it_scripts():
    images, scripted = random(3, 18, 20), torch.jit.script(F.variable_blur)
    for sigma in (2.5, random(18, 20) * 4):
        assert torch.equal(scripted(images, sigma), F.variable_blur(images, sigma))


@pytest.mark.parametrize(
    "size",
    [
        (333, 421),
        *(pytest.param(size, marks=pytest.mark.slow) for size in [(3, 32768), (32768, 2)]),
    ],
)
def test_large_images_agree_with_the_twin_on_any_number_of_threads(device, size):
    images = random(1, *size).to(device)
    ramp = torch.linspace(0, 1, math.prod(size)).view(size)
    sigma = (ramp**4 * max(size) / 4)[None].to(device)
    expected = ops.variable_blur_twin(images, sigma), ops.variable_blur_adjoint_twin(images, sigma)
    before = torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            assert_matches(ops.variable_blur(images, sigma), expected[0])
            assert_matches(ops.variable_blur_adjoint(images, sigma), expected[1], 4)
    finally:
        torch.set_num_threads(before)
