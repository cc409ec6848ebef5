import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.strategies import DTYPES, assert_adjoint, assert_matches, random

from fovtransforms import core
from fovtransforms import functional as F

GOLDEN = np.load(Path(__file__).parents[1] / "golden" / "rwarp.npz")
SAMPLINGS = st.sampled_from(["bilinear", "nearest", "published"])
ops = torch.ops.fovtransforms


def near_ties(height, width, fixations, sampling):
    """The output pixels whose source is within 1e-3 of a rounding tie, `[..., 1, H, W]`."""
    centres = core.rwarp.warp_geometry(
        fixations.double()[..., None, None, :], height, width, sampling
    )
    output_centre, input_centre, a, b = centres
    size = [max(height, width)] * 2 if sampling == "published" else [height, width]
    offsets = torch.from_numpy(np.indices(size)[::-1].copy()).movedim(0, -1).to(output_centre)
    offsets = offsets - output_centre
    sources = input_centre + (a * offsets.norm(dim=-1, keepdim=True) + b) * offsets
    return ((sources % 1 - 0.5).abs() < 1e-3).any(-1)[..., None, :, :]


@pytest.mark.parametrize("number", range(len(GOLDEN["cases"])))
def test_published_sampling_reads_the_authors_pixels(backend, number):
    height, width, row, column = GOLDEN["cases"][number].tolist()
    coefficients = ops.warp_coefficients(min(height, width), max(height, width))
    np.testing.assert_allclose(coefficients, GOLDEN["ab"][number], atol=1e-12)
    places = torch.from_numpy(np.indices((height, width)) + 1.0).float().to(backend.device)
    fixation = torch.tensor([column + 0.7, row + 0.2])
    wrong = F.rwarp(places, fixation, "published").cpu() - 1 != torch.from_numpy(
        GOLDEN[f"src_{number}"]
    )
    assert not (wrong & ~near_ties(height, width, fixation, "published")).any()
    assert wrong.sum() <= 2  # exact ties, of which odd sizes have whole rows, go to even


def test_published_sampling_gives_the_authors_images():
    fixations = torch.from_numpy(GOLDEN["cases"][:4, [3, 2]])
    for dtype in (torch.float32, torch.float64):
        result = F.rwarp(torch.from_numpy(GOLDEN["x32"]).to(dtype), fixations, "published")
        assert np.array_equal(result, GOLDEN["y32"])


def test_bilinear_sampling_matches_grid_sample(backend):
    images, fixations = random(2, 3, 48, 64).double(), torch.tensor([[10.3, 40.1], [70.0, -3.0]])
    a, b = GOLDEN["ab"][GOLDEN["cases"][:, :2].tolist().index([64, 64])]

    def peer(images, fixations):
        centres = torch.from_numpy(np.indices((48, 64))[::-1] + 0.5).movedim(0, -1)
        offsets = centres - fixations[:, None, None]
        points = fixations[:, None, None] + (a * offsets.norm(dim=-1, keepdim=True) + b) * offsets
        grid = points / torch.tensor([32, 24]) - 1
        return torch.nn.functional.grid_sample(images, grid, align_corners=False)

    def ours(images, fixations):
        return F.rwarp(images.float().to(backend.device), fixations).cpu().double()

    found = []
    for warp in (ours, peer):
        inputs = images.clone().requires_grad_(), fixations.double().requires_grad_()
        result = warp(*inputs)
        found.append([result, *torch.autograd.grad(result, inputs, images.flip(0))])
    torch.testing.assert_close(found[0][:2], found[1][:2], atol=3e-5, rtol=0)
    torch.testing.assert_close(found[0][2], found[1][2], atol=0, rtol=1e-4)


@given(data=st.data(), sampling=SAMPLINGS)
def test_kernels_equal_the_twin(backend, data, sampling):
    images = data.draw(strategies.images(backend.device, DTYPES, least=6))
    fixations = data.draw(strategies.fixations(images))
    result, expected = (
        F.rwarp(images, fixations, sampling),
        core.rwarp.twin(images, fixations, sampling),
    )
    gradients = random(*result.shape).to(images.device)
    if sampling != "bilinear":
        ties = near_ties(*images.shape[-2:], fixations, sampling)
        for values in (result, expected, gradients):
            values.masked_fill_(ties, 0)
    # float32 places a point at 170 pixels to 2e-5, and these images are pure noise.
    scale = 10 if images.dtype == torch.float32 else 1
    assert_matches(result, expected, scale)
    arguments = gradients, images, fixations, sampling
    torch.testing.assert_close(
        ops.rwarp_adjoint(*arguments), ops.rwarp_adjoint_twin(*arguments), atol=2e-4, rtol=1e-5
    )


@given(data=st.data(), sampling=SAMPLINGS)
def test_gradient_is_the_adjoint(backend, data, sampling):
    images = data.draw(strategies.images(backend.device, least=6))
    fixations = data.draw(strategies.fixations(images))
    assert_adjoint(lambda x: F.rwarp(x, fixations, sampling), images)


@given(data=st.data(), sampling=st.sampled_from(["bilinear", "nearest"]))
def test_the_fixated_pixel_stays_put(backend, data, sampling):
    image = data.draw(strategies.images(backend.device, DTYPES, least=6, batches=[()]))
    y, x = (data.draw(st.integers(0, size - 1)) for size in image.shape[-2:])
    assert torch.equal(F.rwarp(image, (x + 0.5, y + 0.5), sampling)[:, y, x], image[:, y, x])


@pytest.mark.parametrize("point", [(8.5, 4.5), (0, 0), (-50, 3), (3e38, -3e38)])
def test_the_fixations_gradient_is_finite(backend, point):
    found = []
    for dtype in (torch.float32, torch.float64):
        fixation = torch.tensor(point, dtype=dtype, device=backend.device, requires_grad=True)
        F.rwarp(random(2, 3, 12, 16).to(fixation), fixation).square().sum().backward()
        found.append(fixation.grad.double())
    assert found[0].isfinite().all()
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)


def test_a_fixation_can_be_learned():
    image = torch.nn.functional.interpolate(random(1, 3, 5, 5), 48, mode="bicubic")
    target, fixation = F.rwarp(image, (30, 20)), torch.tensor([22.0, 26.0], requires_grad=True)
    optimiser = torch.optim.Adam([fixation], 0.3)
    for _ in range(200):
        optimiser.zero_grad()
        (F.rwarp(image, fixation) - target).square().mean().backward()
        optimiser.step()
    assert fixation.tolist() == pytest.approx([30, 20], abs=0.05)


def test_derivatives_match_finite_differences():
    image, fixation = random(1, 7, 8).double().requires_grad_(), torch.tensor([3.2, 2.9]).double()
    assert torch.autograd.gradgradcheck(lambda x: F.rwarp(x, fixation), image, fast_mode=True)
    assert torch.autograd.gradcheck(F.rwarp, (image, fixation.requires_grad_()), fast_mode=True)


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
def test_bad_fixations_raise_or_spoil_their_own_image(backend, bad):
    arguments = random(3, 9, 9).to(backend.device), [[bad, 2], [3, 4]]
    if backend.reads_values:
        with pytest.raises(ValueError, match="fixations must be finite"):
            F.rwarp(*arguments)
    else:
        assert F.rwarp(*arguments).isnan().flatten(1).sum(1).tolist() == [3 * 9 * 9, 0]


@pytest.mark.parametrize("layout", strategies.LAYOUTS)
@pytest.mark.parametrize("sampling", ["bilinear", "nearest"])
def test_wide_images_go_in_parts_and_equal_the_twin(backend, layout, sampling):
    image = strategies.LAYOUTS[layout]((random(3, 5, 600) * 255).byte().to(backend.device))
    fixation = torch.tensor([270.3, 2.1], device=backend.device)
    differences = F.rwarp(image, fixation, sampling).int() - core.rwarp.twin(
        image, fixation, sampling
    )
    assert (differences.abs() > 1).sum() <= 6  # two pixels may round the other way
