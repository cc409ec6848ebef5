import functools
import json
import math
from pathlib import Path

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

GOLDEN = np.load(Path(__file__).parents[1] / "golden" / "rblur.npz")
CASES = json.loads(str(GOLDEN["cases"]))
ops = torch.ops.fovtransforms

OPTIONS = st.fixed_dictionaries(
    {
        "viewing_distance": st.sampled_from([0, 1, 3, 10**12]),
        "visual_field": st.sampled_from([None, None, 1, 20, 150]),
        "beta": st.sampled_from([0.05, 0.0, 0.01, 0.3]),
        "quantize": st.sampled_from([True, True, False]),
        "desaturate": st.sampled_from([True, True, False]),
    }
)


def check_golden(number, device, dtype):
    case = CASES[number]
    image = torch.from_numpy(GOLDEN[f"image_{case['image']}"]).to(device, dtype) / 255
    options = {name: case[name] for name in ("viewing_distance", "visual_field", "beta")}
    result = F.rblur(image.requires_grad_(), (case["x"], case["y"]), **options)
    assert np.abs(result.detach().cpu().numpy() - GOLDEN[f"output_{number}"]).max() < 1e-5
    if f"gradient_{number}" in GOLDEN:
        result.backward(image.detach().flip(0, 1, 2))
        assert np.abs(image.grad.cpu().numpy() - GOLDEN[f"gradient_{number}"]).max() < 1e-5


@pytest.mark.parametrize("number", range(len(CASES)))
def test_kernels_match_the_authors(backend, number):
    check_golden(number, backend.device, torch.float32)


@pytest.mark.parametrize("number", range(len(CASES)))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_twin_matches_the_authors(number, dtype):
    with core.use_twins():
        check_golden(number, "cpu", dtype)


@pytest.mark.parametrize("size", [(3, 4100), (4100, 2)])
def test_twin_goes_tap_by_tap_along_very_long_sides(size):
    image = random(3, *size)
    expected = F.rblur(image, (2.2, 1.0), 1, visual_field=90)
    assert_matches(F.rblur(image.double(), (2.2, 1.0), 1, visual_field=90).float(), expected)


def test_smooth_acuity_matches_its_definition():
    image, x, y, field = random(3, 30, 41).double().numpy(), 12.3, 20.6, 41
    colour, grey, radius = F.acuity_tables(field, 0.1, quantize=False)
    half_widths = F.acuity_tables(field).colour[:, 0]
    rows, columns = np.indices(image.shape[1:]) + 0.5
    far = np.maximum(abs(columns - x), abs(rows - y)) - float(half_widths[2] - half_widths[0])
    expected = np.zeros_like(image)
    for distance in range(field):
        (_, c, c_sigma), (_, g, g_sigma) = colour[distance].numpy(), grey[distance].numpy()
        blurs = [
            scipy.ndimage.gaussian_filter(
                planes, sigma, mode="mirror", radius=radius, axes=(-2, -1)
            )
            for planes, sigma in ((image, c_sigma), (image.mean(0), g_sigma))
        ]
        here = np.floor(far.clip(0)) == distance
        expected[:, here] = ((c * blurs[0] + g * blurs[1]) / (c + g))[:, here]
    result = F.rblur(torch.from_numpy(image).float(), (x, y), 2, beta=0.1, quantize=False)
    assert np.abs(result.numpy() - expected).max() < 1e-5


@given(data=st.data(), options=OPTIONS)
def test_kernels_equal_the_twin(backend, data, options):
    images = data.draw(strategies.images(backend.device, DTYPES))
    fixations, batch = data.draw(strategies.fixations(images)), images.shape[:-3]
    fixed = torch.tensor(options["viewing_distance"])
    distances = data.draw(st.sampled_from([fixed, random(*batch)])).to(backend.device)
    rest = [options[name] for name in ("visual_field", "beta", "quantize", "desaturate")]
    seeds = torch.arange(batch.numel(), device=backend.device).view(batch)
    noise = data.draw(st.sampled_from([(0.0, None), (0.1, seeds)]))
    arguments = images, fixations, distances, *rest
    assert_matches(ops.rblur(*arguments, *noise), core.rblur.twin(*arguments, *noise))
    if images.is_floating_point():
        assert_matches(ops.rblur_adjoint(*arguments), core.rblur.adjoint_twin(*arguments), 2)


@pytest.mark.parametrize("size", [(32, 32), (40, 40), (28, 33), (5, 39), (37, 5), (4, 32), (41, 9)])
@pytest.mark.parametrize(("channels", "desaturate"), [(3, True), (4, False), (1, True)])
def test_small_images_equal_the_twin_after_one_of_nans(backend, size, channels, desaturate):
    if not backend.reads_values:
        pytest.skip("only the CPU's kernels treat small images apart")
    images = random(12, channels, *size)
    images[0] = torch.nan
    places = (random(12, 2) * 1.2 - 0.1) * torch.tensor(size[::-1]), random(12)
    for noise in ((0.0, None), (0.1, torch.arange(12))):
        arguments = images, *places, 32, 0.05, True, desaturate, *noise
        assert_matches(ops.rblur(*arguments)[1:], core.rblur.twin(*arguments)[1:])


@given(data=st.data(), options=OPTIONS)
def test_is_linear_with_its_adjoint_as_gradient(backend, data, options):
    x = data.draw(strategies.images(backend.device))
    y, fixations = random(*x.shape, seed=7).to(x.device), data.draw(strategies.fixations(x))

    def blur(images):
        return F.rblur(images, fixations, **options)

    torch.testing.assert_close(blur(2 * x - 3 * y), 2 * blur(x) - 3 * blur(y), atol=1e-5, rtol=0)
    assert_adjoint(blur, x)


@given(data=st.data(), options=OPTIONS, level=st.integers(0, 255))
def test_keeps_constant_grey(backend, data, options, level):
    images = data.draw(strategies.images(backend.device, DTYPES))
    images.fill_(level if images.dtype == torch.uint8 else level / 255)
    result = F.rblur(images, data.draw(strategies.fixations(images)), **options)
    atol = 1e-6 if images.dtype == torch.float32 else 0
    torch.testing.assert_close(result, images, atol=atol, rtol=0)


@given(data=st.data(), options=OPTIONS)
def test_commutes_with_flips_and_transposes(backend, data, options):
    images = data.draw(strategies.images(backend.device))
    x, y = data.draw(strategies.fixations(images)).unbind(-1)
    height, width = images.shape[-2:]
    result = F.rblur(images, torch.stack([x, y], -1), **options)
    for move, point in (
        (lambda t: t.flip(-1), [width - x, y]),
        (lambda t: t.flip(-2), [x, height - y]),
        (lambda t: t.mT, [y, x]),
    ):
        moved = F.rblur(move(images), torch.stack(point, -1), **options)
        torch.testing.assert_close(moved, move(result), atol=1e-5, rtol=0)


@given(data=st.data())
def test_broadcast_batch_equals_its_images(backend, data):
    images = data.draw(strategies.images(backend.device, batches=[(2, 1)]))
    fixations = data.draw(strategies.fixations(images.expand(-1, 2, -1, -1, -1)))
    distances = torch.tensor([0, 2])
    views = F.rblur(images, fixations, distances)
    for n, k in np.ndindex(2, 2):
        assert torch.equal(views[n, k], F.rblur(images[n, 0], fixations[n, k], int(distances[k])))


@pytest.mark.parametrize("field", [None, 600])
def test_threads_change_nothing(field):
    images, fixations = random(5, 3, 150, 131), random(5, 2) * 140
    arguments, results = (torch.tensor(1), field, 0.05, True, True), []
    before = torch.get_num_threads()
    for threads in (1, 2, 4):  # 4 shares each image among them
        torch.set_num_threads(threads)
        forward = ops.rblur(images, fixations, *arguments, 0.1, torch.arange(5))
        results.append([forward, ops.rblur_adjoint(images, fixations, *arguments)])
    torch.set_num_threads(before)
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], atol=0, rtol=0)


def test_a_batch_that_cuda_takes_in_parts(backend):
    count = 40 if backend.device == "cuda" else 3  # over 160 MB of scratch, or the emulation's 16
    images = random(count, 3, 410, 410).to(backend.device)
    fixations = random(count, 2).to(backend.device) * 410
    seeds, distance = torch.arange(count, device=backend.device), torch.tensor(0).to(backend.device)
    arguments = images, fixations, distance, 20, 0.05, True, True, 0.1, seeds
    assert_matches(ops.rblur(*arguments), core.rblur.twin(*arguments))


@settings(max_examples=settings().max_examples // 3)
@given(data=st.data(), field=st.sampled_from([2000, 600]), quantize=st.booleans())
def test_a_radius_many_times_the_image(backend, data, field, quantize):
    images = data.draw(strategies.images(backend.device, DTYPES, batches=[(), (2,)]))[..., :9, :13]
    seeds = torch.tensor(data.draw(st.integers(0, 2)), device=backend.device)
    arguments = images, data.draw(strategies.fixations(images)), seeds, field, 0.05, quantize, True
    noise = data.draw(st.sampled_from([(0.0, None), (0.1, seeds)]))
    assert_matches(ops.rblur(*arguments, *noise), core.rblur.twin(*arguments, *noise))
    if images.is_floating_point():
        assert_matches(ops.rblur_adjoint(*arguments), core.rblur.adjoint_twin(*arguments))


@pytest.mark.parametrize("quantize", [True, False])
@pytest.mark.parametrize("pattern", ["noise", "stripes", "ones"])
def test_cosine_sums_stay_accurate_along_long_lines(backend, quantize, pattern):
    # Stripes of a rising frequency resonate with each cosine in turn, and with those left out.
    x = torch.arange(2240.0)
    lines = {"noise": random(2240), "stripes": (x * x / 4e4).sin().round().abs(), "ones": x**0}
    image = lines[pattern].expand(1, 3, -1).to(backend.device)
    fixation, distance = image.new_tensor([700, 1]), torch.tensor(0, device=backend.device)
    arguments = fixation, distance, None, 0.05, quantize, False
    # Equal rows make it a blur in one dimension, which is a matrix.
    table, _, radius = F.acuity_tables(2240, quantize=quantize)
    rings = torch.bucketize((x + 0.5 - 700).abs().long(), table[:-1, 0].long(), right=True)
    offsets = torch.arange(-radius, radius + 1)
    taps = (-0.5 * (offsets / table[rings, 2:]) ** 2).softmax(1)
    sources = 2239 - (2239 - (x.long()[:, None] + offsets).abs()).abs()
    matrix = taps.new_zeros(2240, 2240).scatter_add_(1, sources, taps)
    line = lines[pattern].double()
    forward = ops.rblur(image, *arguments, 0.0, None)[0, 1].cpu()
    assert (forward - matrix @ line).abs().max() < 2e-5
    if quantize:  # otherwise the rows next to the fixation differ
        assert (
            ops.rblur_adjoint(image, *arguments)[0].mean(0).cpu() - line @ matrix
        ).abs().max() < 2e-5


@functools.cache
def wide_case(field, x, y):
    arguments = random(1, 310, 350), torch.tensor([x, y]), torch.tensor(0), field, 0.05, True, False
    return arguments, core.rblur.twin(*arguments), core.rblur.adjoint_twin(*arguments)


@pytest.mark.parametrize("case", [(520, 190.3, 140), (1340, 20, 300.5)])
def test_a_large_radius_on_a_larger_image(backend, case):
    arguments, forward, adjoint = wide_case(*case)
    arguments = *(tensor.to(backend.device) for tensor in arguments[:3]), *arguments[3:]
    assert_matches(ops.rblur(*arguments, 0.0, None).cpu(), forward)
    assert_matches(ops.rblur_adjoint(*arguments).cpu(), adjoint, 2)


@pytest.mark.parametrize("field", [None, 1400])
def test_nan_pixels_stay_in_their_own_image(backend, field):
    images = random(3, 3, 37, 43).to(backend.device)
    images[::2] = math.nan
    arguments = (
        images.new_tensor([9, 20]),
        torch.tensor(0).to(backend.device),
        field,
        0.05,
        True,
        True,
    )
    assert ops.rblur(images, *arguments, 0.0, None)[1].isfinite().all()
    assert ops.rblur_adjoint(images, *arguments)[1].isfinite().all()


@pytest.mark.parametrize("beta", [0.05, pytest.param(1.0, marks=pytest.mark.slow)])
def test_rounding_errors_do_not_build_up_at_the_largest_size(device, beta):
    image = torch.full((1, 2, 32768), 0.7, device=device)
    assert (F.rblur(image, (9830.4, 0.6), 0, beta=beta) - image).abs().max() < 1e-4


def test_black_does_not_turn_negative_under_a_wide_blur(backend):
    image = torch.zeros(3, 40, 700, device=backend.device)
    image[:, :9, 100:150] = 1
    assert F.rblur(image, (30, 20), 0, visual_field=1400).min() >= 0
    assert F.rblur(image.mT, (0, 900), 0, visual_field=1400).min() >= 0


def test_differentiates_twice(backend):
    images, y = random(2, 3, 20, 17).to(backend.device).requires_grad_().unbind()
    (gradient,) = torch.autograd.grad(F.rblur(images, (4, 5), 0), images, y, create_graph=True)
    (second,) = torch.autograd.grad(gradient, y, images)
    torch.testing.assert_close(second, F.rblur(images, (4, 5), 0))


@pytest.mark.parametrize("far", [1e9, -3e38])
def test_huge_fixations_give_the_outermost_ring(backend, far):
    images = random(3, 20, 33).to(backend.device)
    for fixation in ((far, 5), (5, far), (far, far)):
        torch.testing.assert_close(F.rblur(images, fixation), F.rblur(images, (500, 500)))


@pytest.mark.parametrize(
    ("bad", "distance", "message"),
    [
        (math.nan, 0, r"fixations must be finite, got \(-?nan, 2\)"),
        (math.inf, 0, r"fixations must be finite, got \(inf, 2\)"),
        (1.0, -2, "viewing_distance must not be negative, got -2"),
    ],
)
def test_bad_values_raise_or_spoil_their_own_image(backend, bad, distance, message):
    images = random(2, 3, 40, 35).to(backend.device).requires_grad_()
    arguments = images, [[bad, 2], [3, 4]], torch.tensor([distance, 0])
    if backend.reads_values:
        with pytest.raises(ValueError, match=message):
            F.rblur(*arguments)
        return
    result = F.rblur(*arguments)
    result.sum().backward()
    for values in (result, images.grad):
        assert values[0].isnan().all()
        assert values[1].isfinite().all()
