import math

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d

from fovtransforms.models.voneblock import VOneBlock, draw_units


@pytest.fixture(scope="module")
def block():
    return VOneBlock(size=16)


def test_units_are_those_of_the_original_model():
    units = np.stack(draw_units())
    np.testing.assert_allclose(units[:, 0], [2.2152, 106.6932, 197.5729, 0.2698, 0.4792], atol=6e-5)
    np.testing.assert_allclose(units.mean(1), [3.1284, 91.5552, 178.298, 0.3845, 0.5039], atol=6e-5)


@pytest.mark.parametrize(("unit", "row", "column"), [(0, 2, -3), (300, -1, 4), (511, 0, 1)])
def test_filters_are_gabors_with_x_along_rows(block, unit, row, column):
    f, theta, phase, n_x, n_y = np.stack(draw_units())[:, unit]
    nu, theta = f / 28, math.radians(theta)
    x = row * math.cos(theta) + column * math.sin(theta)
    y = -row * math.sin(theta) + column * math.cos(theta)
    envelope = math.exp(-((x * nu / n_x) ** 2 + (y * nu / n_y) ** 2) / 2)
    for bank, shift in ((block.in_phase, 0), (block.quadrature, 90)):
        wave = math.cos(2 * math.pi * nu * x + math.radians(phase + shift))
        tap = bank[unit, :, 12 + row, 12 + column].sum().item()
        assert tap == pytest.approx(envelope * wave * nu**2 / (2 * math.pi * n_x * n_y), rel=1e-5)


def test_each_filter_reads_one_colour_and_only_the_bottleneck_trains(block):
    reads = [bank.flatten(2).any(2) for bank in (block.in_phase, block.quadrature)]
    assert all((colours.sum(1) == 1).all() for colours in reads)
    assert 0.55 < (reads[0] != reads[1]).any(1).float().mean() < 0.78
    assert sum(p.numel() for p in block.parameters() if p.requires_grad) == 32_768
    assert sum(p.numel() for p in block.parameters() if not p.requires_grad) == 1_920_000


@pytest.mark.parametrize("side", [16, 22])
def test_evaluation_follows_the_definition(block, side):
    images = torch.rand(2, 3, side, side) * 2 - 1
    q0, q1 = (conv2d(images, b, stride=4, padding=12) for b in (block.in_phase, block.quadrature))
    z = 25 * torch.cat([q0[:, :256].relu(), q0.hypot(q1)[:, 256:] / math.sqrt(2)], 1)
    noise = torch.randn(1, *z.shape[1:], generator=torch.Generator().manual_seed(51972691))
    m = 0.35 * z + 0.07
    expected = ((m + noise * (m.relu() + 1e-4).sqrt() - 0.07) / 0.35).relu()
    torch.testing.assert_close(block.eval()(images), block.bottleneck(expected), atol=1e-4, rtol=0)


def test_training_noise_is_fresh_and_flat_images_have_finite_gradients(block):
    images = torch.zeros(2, 3, 16, 16, requires_grad=True)
    features = block.train()(images)
    assert not torch.equal(features[0], features[1])
    assert torch.autograd.grad(features.sum(), images)[0].isfinite().all()
