import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.strategies import DTYPES, assert_adjoint, assert_matches, random

from fovtransforms import core
from fovtransforms import functional as F

SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))
ops = torch.ops.fovtransforms


def boxes(step=1, least=1):
    """Overhanging and tiny ones too."""
    corner, side = st.integers(-20 * step, 70 * step), st.integers(least, 90 * step)
    box = st.tuples(corner, corner, side, side).map(lambda b: [*b[:2], b[0] + b[2], b[1] + b[3]])
    return st.lists(box, min_size=1, max_size=4).map(lambda rows: torch.tensor(rows) / step)


@given(data=st.data(), boxes=boxes(), size=SIZES, antialias=st.booleans())
def test_equals_cropping_and_then_resizing(backend, data, boxes, size, antialias):
    images = data.draw(strategies.images(backend.device, batches=[(3,)]))
    index = torch.arange(len(boxes)) * 2 % 3
    padded = torch.nn.functional.pad(images, [20, 160, 20, 160])
    results = F.glimpse(images, boxes, size, index, antialias=antialias)
    for result, n, box in zip(results, index, boxes, strict=True):
        x0, y0, x1, y1 = (box + 20).int().tolist()
        crop = padded[n, None, :, y0:y1, x0:x1]
        expected = torch.nn.functional.interpolate(
            crop, size, mode="bilinear", antialias=antialias
        )[0]
        torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)


@given(data=st.data(), size=SIZES, x=st.integers(-60, 190), y=st.integers(-60, 190))
def test_a_box_of_the_outputs_size_is_copied_exactly(backend, data, size, x, y):
    image = data.draw(strategies.images(backend.device, DTYPES, batches=[()]))
    padded = torch.nn.functional.pad(image, [60, 240, 60, 240])
    expected = padded[:, 60 + y : 60 + y + size[0], 60 + x : 60 + x + size[1]]
    assert torch.equal(F.glimpse(image, [x, y, x + size[1], y + size[0]], size), expected)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("corner", [(40, 20), (-30, 20), (20, 40), (20, -30), (40, 40)])
def test_a_box_beside_an_image_with_padded_pixels_equals_the_twin(backend, corner, antialias):
    """The sanitizers run this too: the last rows leave no room for a whole vector."""
    image = random(32, 32, 4).to(backend.device).permute(2, 0, 1)[:3]
    box = torch.tensor([*corner, *(place + 20 for place in corner)], device=image.device)
    result = F.glimpse(image, box, 16, antialias=antialias)
    with core.use_twins():
        assert torch.equal(result, F.glimpse(image, box, 16, antialias=antialias))


def test_a_small_box_stays_exact_far_into_a_large_image(backend):
    image = random(1, 7, 30000).to(backend.device)
    expected = torch.nn.functional.interpolate(image[None, ..., 29980:29987], 33, mode="bilinear")
    torch.testing.assert_close(F.glimpse(image, [29980, 0, 29987, 7], 33), expected[0])


@given(
    data=st.data(),
    boxes=boxes(step=8, least=0),
    mode=st.sampled_from(["nearest", "bilinear", "antialias"]),
)
def test_kernels_equal_the_twin(backend, data, boxes, mode):
    nearest, antialias = mode == "nearest", mode == "antialias"
    images = data.draw(strategies.images(backend.device, DTYPES, batches=[(2,)]))
    # With powers of two, float32 meets the same rounding ties as exact arithmetic.
    size = data.draw(st.sampled_from([(1, 16), (32, 4)]) if nearest else SIZES)
    boxes, index = boxes.to(images.device), torch.arange(len(boxes), device=images.device) % 2
    arguments = images, boxes, index, *size, nearest, antialias
    result = ops.glimpse(*arguments)
    assert_matches(result, core.glimpse.twin(*arguments), 5 if images.dtype == torch.float32 else 1)
    arguments = random(*result.shape).to(images.device), images, boxes, index, nearest, antialias
    torch.testing.assert_close(
        ops.glimpse_adjoint(*arguments), ops.glimpse_adjoint_twin(*arguments), atol=2e-4, rtol=1e-4
    )


@given(data=st.data(), boxes=boxes(step=8), size=SIZES, antialias=st.booleans())
def test_gradient_is_the_adjoint(backend, data, boxes, size, antialias):
    images = data.draw(strategies.images(backend.device, batches=[(), (0, 1), (2, 1)]))
    assert_adjoint(lambda x: F.glimpse(x, boxes, size, antialias=antialias), images)


@pytest.mark.parametrize("antialias", [False, True])
def test_wide_images_go_in_several_blocks(backend, antialias):
    image = random(1, 3, 25, 700).to(backend.device).requires_grad_()
    for size in (7, 133), (18, 900):
        ours = F.glimpse(image, [0, 0, 700, 25], size, antialias=antialias)
        torchs = torch.nn.functional.interpolate(image, size, mode="bilinear", antialias=antialias)
        found = [[x, torch.autograd.grad(x, image, x.detach())[0]] for x in (ours, torchs)]
        torch.testing.assert_close(*found, atol=2e-4, rtol=0)


@pytest.mark.parametrize("layout", ["contiguous", "channels last", "cropped"])
def test_any_scale_keeps_a_nan_to_the_pixels_that_read_it(backend, layout):
    image = random(3, 9, 330)
    image[:, 4, [0, 100, 329]] = math.nan
    given = strategies.LAYOUTS[layout](image.to(backend.device))
    for step in 0.25, 0.75, 1.5, 2, 3, 4.5, 7:
        boxes = [[-6, 0, 64 * step - 6, 9], [336 - 64 * step, -2, 336, 7]]
        values, share_of_nan = (
            F.glimpse(part.double(), boxes, (6, 64)) for part in (image.nan_to_num(), image.isnan())
        )
        expected = values.masked_fill(share_of_nan > 0, math.nan).float()
        torch.testing.assert_close(F.glimpse(given, boxes, (6, 64)).cpu(), expected, equal_nan=True)


def test_a_point_that_rounds_onto_a_pixel_reads_it(backend):
    image = random(1, 4, 4).to(backend.device)
    result = F.glimpse(image, [0.25, 0, 0.75 - 2**-24, 4], (4, 2))
    torch.testing.assert_close(result, image[..., :1].expand(1, 4, 2))


def test_a_large_glimpse_goes_in_bands(backend):
    image = random(1, 2, 300, 500).to(backend.device)
    expected = torch.nn.functional.interpolate(image, (290, 260), mode="bilinear")
    torch.testing.assert_close(
        F.glimpse(image, [0, 0, 500, 300], (290, 260)), expected, atol=2e-4, rtol=0
    )


@given(boxes=boxes(step=8, least=8), size=SIZES)
def test_antialiasing_keeps_a_flat_field_under_fractional_boxes(boxes, size):
    result = F.glimpse(torch.ones(1, 200, 200), boxes + 25, size, antialias=True)
    torch.testing.assert_close(result, torch.ones_like(result), atol=2e-5, rtol=0)


@pytest.mark.parametrize("antialias", [False, True])
def test_differentiates_twice(antialias):
    image = random(2, 5, 6).double().requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda x: F.glimpse(x, [1, -1, 5, 4], 3, antialias=antialias), image
    )


@pytest.mark.parametrize("antialias", [False, True])
def test_empty_and_huge_boxes_are_black(backend, antialias):
    boxes = [[3, 3, 3, 8], [1, 2, 5, 2], [-1e30, -1e30, 1e30, 1e30], [1e9, 0, 2e9, 5]]
    images = random(3, 9, 9).to(backend.device).requires_grad_()
    result = F.glimpse(images, boxes, 4, antialias=antialias)
    result.sum().backward()
    assert result.shape == (4, 3, 4, 4)
    assert not result.any()
    assert not images.grad.any()
    assert F.glimpse(images, torch.empty(0, 4), 4, index=[]).shape == (0, 3, 4, 4)


@pytest.mark.parametrize(
    ("box", "index", "message"),
    [
        ([5, 0, 2, 4], 0, r"x0 <= x1 .* got \(5, 0, 2, 4\)"),
        ([0, math.nan, 2, 4], 0, "boxes must be finite"),
        ([0, 0, math.inf, 4], 0, "boxes must be finite"),
        ([0, 0, 2, 4], 2, "index must be from 0 to 1, got 2"),
        ([0, 0, 2, 4], -1, "index must be from 0 to 1, got -1"),
    ],
)
@pytest.mark.parametrize("antialias", [False, True])
def test_bad_boxes_raise_or_spoil_their_own_glimpse(backend, box, index, message, antialias):
    images = random(2, 3, 9, 9).to(backend.device).requires_grad_()
    arguments = [box, [0, 0, 4, 4]], 3, [index, 1], "bilinear", antialias
    results = [F.glimpse(images.double(), *arguments)]
    if backend.reads_values:
        with pytest.raises(ValueError, match=message):
            F.glimpse(images, *arguments)
    else:
        results.append(F.glimpse(images, *arguments))
    for result in results:
        assert result.isnan().flatten(1).sum(1).tolist() == [3 * 3 * 3, 0]
        assert torch.autograd.grad(result.nansum(), images)[0].isfinite().all()


@pytest.mark.parametrize(
    "resample",
    [
        lambda x: F.rwarp(x, (20, 9)),
        lambda x: F.glimpse(x, [[2, 2, 9, 9]] * 4, 64),
        lambda x: F.glimpse(x, [[2, 2, 60, 60]] * 4, 9, [0] * 4, antialias=True),
        lambda x: F.log_polar(x, (20, 9), 24),
    ],
)
def test_backward_honours_deterministic_mode(device, resample):
    images = random(4, 3, 64, 64).to(device).requires_grad_()

    def gradient():
        return torch.autograd.grad(resample(images).square().sum(), images)[0]

    usual = gradient()
    torch.use_deterministic_algorithms(True)
    try:
        repeats = [gradient() for _ in range(5)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(repeat, repeats[0]) for repeat in repeats)
    torch.testing.assert_close(repeats[0], usual, atol=1e-4, rtol=1e-4)
