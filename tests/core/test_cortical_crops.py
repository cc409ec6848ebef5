import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.strategies import DTYPES, assert_matches, random

from fovtransforms import core
from fovtransforms import functional as F

ops = torch.ops.fovtransforms


@given(
    data=st.data(),
    size=st.integers(1, 20),
    steps=st.lists(st.integers(1, 9), min_size=1, max_size=2),
)
def test_kernels_equal_the_twin(backend, data, size, steps):
    images = data.draw(strategies.images(backend.device, DTYPES))
    fixations, sides = data.draw(strategies.fixations(images)), [size * step for step in steps]
    result = ops.cortical_crops(images, fixations, sides, size)
    assert_matches(result, core.cortical_crops.twin(images, fixations, sides, size))
    arguments = random(*result.shape).to(images.device), images, fixations, sides
    assert_matches(
        ops.cortical_crops_adjoint(*arguments), ops.cortical_crops_adjoint_twin(*arguments)
    )


def test_differentiates_twice():
    image = random(2, 5, 6).double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: F.cortical_crops(x, (3, 2), [2, 6], 2), image)


def test_bad_fixations_raise_or_spoil_their_own_views_and_huge_ones_see_black(backend):
    image, fixations = random(3, 9, 9).to(backend.device), [[math.nan, 1], [3e38, 4], [4, -1e9]]
    assert not F.cortical_crops(image, fixations[1:], [2, 6], 2).any()
    results = [F.cortical_crops(image.double(), fixations, [2, 6], 2)]
    if backend.reads_values:
        with pytest.raises(ValueError, match="fixations must be finite"):
            F.cortical_crops(image, fixations, [2, 6], 2)
    else:
        results.append(F.cortical_crops(image, fixations, [2, 6], 2))
    for result in results:
        assert result.isnan().flatten(1).sum(1).tolist() == [2 * 3 * 2 * 2, 0, 0]
