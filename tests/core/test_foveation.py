"""The operator that makes Foveate's σ map."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import strategies
from support.strategies import random

from fovtransforms.core.foveation import twin

ops = torch.ops.fovtransforms


def scale_of(pixels_per_degree, height, width, device="cpu"):
    return torch.tensor(pixels_per_degree, device=device).expand(1, height, width)


@st.composite
def arguments(draw, device):
    height, width = draw(strategies.sizes())
    count, knots = draw(st.sampled_from([1, 3])), draw(st.sampled_from([2, 3, 9, 128]))
    seed = draw(st.integers(0, 99))
    fixations = (random(2, 1, count, 2, seed=seed) * 1.6 - 0.3) * torch.tensor([width, height])
    eccentricities = (random(knots, seed=seed) + 0.2).cumsum(0) * 60 / knots
    return (
        fixations.to(device),
        (random(2, seed=seed) + 0.5).to(device),
        scale_of(max(height, width) / draw(st.sampled_from([5, 60, 200])), height, width, device),
        draw(st.booleans()),
        (eccentricities - eccentricities[0]).tolist(),
        (random(knots, draw(st.sampled_from([1, 4]))).cumsum(0) / knots).flatten().tolist(),
    )


def off_the_kinks(fixations, strength, scale, options):
    """At a knot, or midway between two fixations, rounding chooses which slope a pixel gets."""
    step = torch.tensor([1e-3, 6e-4], dtype=torch.float64, device=scale.device)
    before, at, after = (
        twin(fixations.double() + shift, strength.double(), scale.double(), *options, False)
        for shift in (-step, 0, step)
    )
    return (before + after - 2 * at).abs() < 1e-6


@settings(max_examples=10)
@given(data=st.data())
def test_kernels_equal_the_twin(backend, data):
    fixations, strength, scale, *options = data.draw(arguments(backend.device))
    weights = random(2, *scale.shape).to(backend.device)
    weights *= off_the_kinks(fixations, strength, scale, options)
    results = []
    for function, dtype in ((ops.foveation_sigma, torch.float32), (twin, torch.float64)):
        leaves = [tensor.to(dtype).requires_grad_() for tensor in (fixations, strength)]
        sigma = function(*leaves, scale.to(dtype), *options, False)
        results.append([sigma, *torch.autograd.grad((sigma * weights).mean(), leaves)])
    for ours, expected in zip(*results, strict=True):
        largest = float(expected.detach().abs().max())
        torch.testing.assert_close(ours.double(), expected, atol=1e-5 + 1e-3 * largest, rtol=0)
    torch.testing.assert_close(results[0][0].double(), results[1][0], atol=1e-4, rtol=1e-4)


def test_bad_values_raise_or_spoil_their_image(backend):
    options = scale_of(2.0, 9, 20, backend.device), True, [0.0, 90.0], [0.1, 1.0], False
    for point, strength in ((math.nan, 1.0), (math.inf, 1.0), (3.0, math.nan)):
        fixations = torch.tensor([[3.0, 3.0, 3.0, 3.0], [3.0, point, 3.0, 3.0]]).view(2, 1, 2, 2)
        tensors = fixations.to(backend.device), torch.tensor([1, strength], device=backend.device)
        if backend.reads_values:
            with pytest.raises(ValueError, match="must be finite"):
                ops.foveation_sigma(*tensors, *options)
            continue
        for sigma in (ops.foveation_sigma(*tensors, *options), twin(*tensors, *options)):
            assert sigma[0].isfinite().all()
            assert sigma[1].isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_opcheck(device, dtype):
    fixations = (random(2, 1, 1, 3, 2) * 9).to(device, dtype).requires_grad_()
    strength = random(4).to(device, dtype).requires_grad_()
    options = scale_of(2.0, 7, 9, device).to(dtype), True, [0.0, 90.0], [0.1, 1.0], False
    results = torch.library.opcheck(ops.foveation_sigma.default, (fixations, strength, *options))
    assert set(results.values()) == {"SUCCESS"}


def test_a_direct_call_cannot_reach_past_a_tensor():
    good = [
        torch.ones(1, 2, 2),
        torch.ones(()),
        scale_of(2.0, 7, 9),
        True,
        [0.0, 9.0],
        [0.1, 1.0],
        False,
    ]
    for place, bad in (
        (0, torch.ones(1, 2, 1)),
        (0, torch.ones(1, 0, 2)),
        (0, torch.ones(1, 2, 2).half()),
        (1, torch.ones(()).half()),
        (2, torch.ones(7, 9)),
        (2, torch.ones(1, 7, 9).half()),
        (4, [0.0]),
        (4, [3.0, 3.0]),
        (4, list(range(129))),
        (5, [0.1, 0.2, 0.3]),
        (6, True),
    ):
        with pytest.raises(ValueError, match="must"):
            ops.foveation_sigma(*good[:place], bad, *good[place + 1 :])
