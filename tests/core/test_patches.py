import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.strategies import DTYPES, assert_adjoint, assert_matches, random

from fovtransforms import core
from fovtransforms import functional as F


@st.composite
def shuffles(draw, images):
    grid = [draw(st.integers(1, min(size, 7))) for size in images.shape[-2:]]
    return grid, random(*images.shape[:-3], grid[0] * grid[1]).argsort().to(images.device)


@given(data=st.data())
def test_a_shuffle_keeps_every_pixel_and_its_inverse_restores_them(backend, data):
    images = data.draw(strategies.images(backend.device, DTYPES))
    grid, permutation = data.draw(shuffles(images))
    result = F.shuffle_patches(images, grid, permutation)
    assert_matches(result, core.patches.shuffle_twin(images, permutation, *grid), scale=0)
    assert torch.equal(result.flatten(-2).sort()[0], images.flatten(-2).sort()[0])
    assert torch.equal(F.shuffle_patches(result, grid, permutation.argsort()), images)


@given(data=st.data())
def test_a_shuffles_gradient_is_its_adjoint(backend, data):
    images = data.draw(strategies.images(backend.device))
    grid, permutation = data.draw(shuffles(images))
    assert_adjoint(lambda x: F.shuffle_patches(x, grid, permutation), images)


def test_what_the_grid_leaves_over_stays_in_place():
    image = random(3, 224, 224)
    result = F.shuffle_patches(image, 3, [5, 0, 1, 2, 3, 4, 6, 8, 7])
    assert torch.equal(result[:, :74, :74], image[:, 74:148, 148:222])
    assert torch.equal(result[:, 222:], image[:, 222:])
    assert torch.equal(result[..., 222:], image[..., 222:])


@pytest.mark.parametrize(
    ("permutation", "message"),
    [([0, 1, 2, 4], "0 to 3, got 4"), ([-1, 1, 2, 3], "0 to 3, got -1"), ([1, 1, 2, 3], "1 twice")],
)
def test_a_bad_permutation_raises_or_shows_as_nan(backend, permutation, message):
    image = random(3, 8, 8).to(backend.device).requires_grad_()
    if backend.reads_values:
        with pytest.raises(ValueError, match=message):
            F.shuffle_patches(image, 2, permutation)
    else:
        result = F.shuffle_patches(image, 2, permutation)
        assert result.isnan().any() != ("twice" in message)
        assert torch.autograd.grad(result.sum(), image)[0].isnan().any()


def paste_by_hand(image, mask, background, positions, parts):
    height, width = background.shape[-2:]
    result, (rows, columns) = background.clone(), mask.nonzero().T
    if not mask.any():
        return result
    y, x = (
        [int(v.min()) + i * int(v.max() + 1 - v.min()) // parts for i in range(parts + 1)]
        for v in (rows, columns)
    )
    for piece, (left, top) in enumerate(positions.floor().long().tolist()):
        i, j = divmod(piece, parts)
        to_y, to_x = rows - y[i] + top, columns - x[j] + left
        kept = (rows >= y[i]) & (rows < y[i + 1]) & (columns >= x[j]) & (columns < x[j + 1])
        kept &= (to_y >= 0) & (to_y < height) & (to_x >= 0) & (to_x < width)
        result[:, to_y[kept], to_x[kept]] = image[:, rows[kept], columns[kept]]
    return result


@given(data=st.data(), parts=st.integers(1, 3), share=st.sampled_from([0.5, 0.01, 0, 1]))
def test_a_composite_holds_only_foreground_and_background(backend, data, parts, share):
    images = data.draw(strategies.images(backend.device, DTYPES, batches=[(2,)]))
    masks = (random(2, *images.shape[-2:], seed=1) < share).to(images.device)
    background = (random(images.shape[1], *data.draw(strategies.sizes())) * 200).to(images)
    positions = random(2, parts**2, 2, seed=2) * 50 - 12
    result = F.composite(images, masks, background, positions, parts)
    for n in range(2):
        expected = paste_by_hand(images[n], masks[n], background, positions[n], parts)
        assert torch.equal(result[n], expected)
    twin = F.composite(images.double(), masks, background.double(), positions, parts)
    assert torch.equal(result.double(), twin)


def test_a_composites_gradient_is_its_adjoint(backend):
    masks, positions = random(2, 20, 17) < 0.6, random(2, 4, 2) * 20 - 4
    both = random(2, 3, 20, 17, seed=3).to(backend.device)
    assert_adjoint(lambda x: F.composite(x[0], masks, x[1], positions), both)


@pytest.mark.parametrize("far", [math.nan, math.inf, -1e30])
def test_a_piece_at_no_place_is_left_out(backend, far):
    image, background = random(2, 3, 8, 8).to(backend.device)
    assert torch.equal(F.composite(image, torch.ones(8, 8), background, [[far, 0]], 1), background)
